"""Prints docs/job-reference.md from the job's proto files and their comments. It needs protoc."""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import descriptor_pb2 as pb
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

ROOT = Path(__file__).resolve().parent.parent

Place = tuple[int, ...]

HEAD = """\
# Job reference

<!-- Written by scripts/write_references.sh, from proto/job.proto and its imports. -->

Every field of a [job](jobs.md). A number with no default starts at 0, and a switch at false."""

# These keep Paddle's names and meanings.
ELSEWHERE = {".paddle.framework.TrainerDesc": "[Paddle's TrainerDesc](paddle.md)"}
SCALARS = {
    Field.TYPE_STRING: "text",
    Field.TYPE_BOOL: "switch",
    Field.TYPE_FLOAT: "number",
    Field.TYPE_DOUBLE: "number",
    Field.TYPE_INT32: "integer",
    Field.TYPE_INT64: "integer",
    Field.TYPE_UINT64: "integer",
}


@dataclass
class Source:
    """Where a message or an enum stands in its file. Places are protoc's paths of field numbers."""

    comments: dict[Place, str]
    place: Place

    def within(self, *steps: int) -> "Source":
        return Source(self.comments, self.place + steps)

    def comment(self) -> str:
        return " ".join(self.comments.get(self.place, "").split())


class Schema:
    def __init__(self) -> None:
        self.messages: dict[str, tuple[pb.DescriptorProto, Source]] = {}
        self.enums: dict[str, tuple[pb.EnumDescriptorProto, Source]] = {}
        command = ["protoc", "--include_imports", "--include_source_info", "-o/dev/stdout"]
        encoded = subprocess.check_output([*command, "proto/job.proto"], cwd=ROOT, timeout=60)
        for file in pb.FileDescriptorSet.FromString(encoded).file:
            locations = file.source_code_info.location
            source = Source({tuple(at.path): at.leading_comments for at in locations}, ())
            for i, message in enumerate(file.message_type):
                place = source.within(pb.FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER, i)
                self.add(f".{file.package}", message, place)

    def add(self, scope: str, message: pb.DescriptorProto, source: Source) -> None:
        name = f"{scope}.{message.name}"
        self.messages[name] = message, source
        for i, nested in enumerate(message.nested_type):
            self.add(name, nested, source.within(message.NESTED_TYPE_FIELD_NUMBER, i))
        for i, enum in enumerate(message.enum_type):
            place = source.within(message.ENUM_TYPE_FIELD_NUMBER, i)
            self.enums[f"{name}.{enum.name}"] = enum, place


class Reference:
    """One section a block, named by the first path that reaches its message."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.paths: dict[str, str] = {}
        self.visit(".lockstep.Job", "")

    def visit(self, name: str, path: str) -> None:
        if name in self.paths or name in ELSEWHERE or not self.schema.messages[name][0].field:
            return
        self.paths[name] = path
        for field in self.schema.messages[name][0].field:
            if field.type == Field.TYPE_MESSAGE:
                self.visit(field.type_name, f"{path}.{field.name}".lstrip("."))

    def type_of(self, field: Field) -> str:
        if field.type in SCALARS:
            return SCALARS[field.type]
        if field.type == Field.TYPE_ENUM:
            return "choice"
        if path := self.paths.get(field.type_name):
            return f"[block](#{path.replace('.', '')})"
        return ELSEWHERE.get(field.type_name, "`{}`")

    def meaning(self, field: Field, comment: str) -> str:
        parts = [comment]
        if field.type == Field.TYPE_MESSAGE and not comment:
            parts = [self.schema.messages[field.type_name][1].comment().partition(". ")[0]]
        if field.type == Field.TYPE_ENUM:
            enum, source = self.schema.enums[field.type_name]
            for i, value in enumerate(enum.value):
                about = source.within(enum.VALUE_FIELD_NUMBER, i).comment()
                parts.append(f"`{value.name}`: {about}" if about else f"`{value.name}`.")
        if field.HasField("default_value"):
            parts.append(f"Default: `{field.default_value}`")
        elif field.type == Field.TYPE_ENUM and "Default:" not in comment:
            parts.append(f"Default: `{enum.value[0].name}`")
        return " ".join(filter(None, parts)).rstrip(".").replace("|", "\\|")

    def section(self, name: str) -> Iterator[str]:
        message, source = self.schema.messages[name]
        path = self.paths[name]
        yield f"\n{'###' if '.' in path else '##'} {path or 'The job'}\n"
        if comment := source.comment():
            yield comment + "\n"
        for i in range(len(message.oneof_decl)):
            members = [f for f in message.field if f.HasField("oneof_index") and f.oneof_index == i]
            yield f"At most one of {', '.join(f'`{f.name}`' for f in members)}.\n"
        yield "| Field | Type | Meaning |\n|---|---|---|"
        for i, field in enumerate(message.field):
            repeats = ", repeated" if field.label == Field.LABEL_REPEATED else ""
            meaning = self.meaning(field, source.within(message.FIELD_FIELD_NUMBER, i).comment())
            if not meaning:
                raise SystemExit(f"{name}.{field.name} needs a comment in proto/")
            yield f"| `{field.name}` | {self.type_of(field)}{repeats} | {meaning} |"


def main() -> None:
    reference = Reference(Schema())
    print(HEAD)
    for name in reference.paths:
        print("\n".join(reference.section(name)))


if __name__ == "__main__":
    main()
