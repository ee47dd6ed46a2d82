"""What `meson install` leaves, and the help that comes from the commands' own arguments."""

import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, Lockstep
from small_jobs import click_job, click_rows


def output_of(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, timeout=120, **options)


def commands_of(lockstep):
    listing = lockstep("--help").stdout.partition("Commands:")[2]
    return re.findall(r"^  ([a-z][a-z-]*)", listing, re.M)


def options_of(lockstep, command):
    return set(re.findall(r"^ +(?:-h, ?)? *(--[a-z-]+)", lockstep(command, "--help").stdout, re.M))


@pytest.fixture(scope="module")
def prefix(lockstep, tmp_path_factory):
    """An installed tree, moved away from where it was put."""
    if not shutil.which("meson") or not (lockstep.path.parent / "build.ninja").exists():
        pytest.skip("needs the build folder")
    folder = tmp_path_factory.mktemp("install")
    output_of("meson", "install", "-C", lockstep.path.parent, "--no-rebuild", "--destdir", folder)
    (program,) = folder.glob("**/bin/lockstep")
    return program.parents[1].rename(folder / "moved here")


def test_an_installed_program_finds_its_modules_and_trains(lockstep, prefix, tmp_path):
    installed = Lockstep(prefix / "bin/lockstep")
    report = installed("--version").stdout
    for name, library in (("cuda", "NCCL 2."), ("parquet", "Arrow ")):
        built = any(lockstep.path.parent.glob(f"**/liblockstep_{name}.so"))
        assert (library in report) == built
    job = click_job(tmp_path, click_rows(300, seed=1))
    assert installed.train(job, tmp_path / "out", ranks=2)["rows"]["trained"] == 600


def test_the_units_and_the_manual_are_installed(prefix):
    for name in (
        "lib/systemd/system/lockstep-coordinator.service",
        "lib/systemd/system/lockstep-serve@.service",
        "lib/systemd/system/lockstep-worker@.service",
        "lib/sysusers.d/lockstep.conf",
        "lib/tmpfiles.d/lockstep.conf",
        "share/doc/lockstep/docs/walkthrough.md",
        "share/lockstep/paddle_export.py",
        "share/zsh/site-functions/_lockstep",
    ):
        assert (prefix / name).stat().st_size > 0


def test_the_man_page_has_every_command_and_option(lockstep, prefix):
    page = (prefix / "share/man/man1/lockstep.1").read_text().replace("\\-", "-")
    sections = dict(re.findall(r"^\.SS \\&lockstep ([\w-]+)(.*?)(?=^\.S[SH])", page, re.M | re.S))
    assert list(sections) == commands_of(lockstep)
    for command, text in sections.items():
        listed = set(re.findall(r"^\.B \\&(--[a-z-]+)", text, re.M))
        assert listed == options_of(lockstep, command) - {"--help"}


def test_version_says_why_a_back_end_is_unavailable(lockstep, tmp_path):
    (tmp_path / "bin").mkdir()
    alone = Lockstep(shutil.copy(lockstep.path, tmp_path / "bin"))
    first, *rest = alone("--version").stdout.splitlines()
    version = re.search(r"version: '(.*)'", (ROOT / "meson.build").read_text())[1]
    assert first == f"lockstep {version}"
    parts = dict(line.split(": ", 1) for line in rest)
    assert parts["cpu"].startswith("available")
    for name in ("cuda", "parquet"):
        assert parts[name].startswith("unavailable")
        assert f"there is no liblockstep_{name}.so" in parts[name]
    assert f"SQLite {sqlite3.sqlite_version_info[0]}." in parts["libraries"]

    (tmp_path / "bin/liblockstep_cuda.so").write_text("cut short")
    assert "liblockstep_cuda.so cannot be loaded" in alone("--version").stdout


def test_the_widest_vector_code_of_the_processor_is_chosen(lockstep):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    widest = "portable"
    if flags >= {"avx2", "fma", "bmi1"}:
        widest = "avx512" if flags >= {"avx512f", "avx512dq", "avx512vl"} else "avx2"
    assert f"cpu: available ({widest} code" in lockstep("--version").stdout


def test_bash_completes_commands_options_and_choices(lockstep):
    script = lockstep("completion", "bash").stdout

    def complete(*words):
        words = ["lockstep", *words]
        call = f"""
            COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
            _lockstep lockstep {shlex.join([words[-1], words[-2]])}
            echo "${{COMPREPLY[@]}}" """
        return output_of("bash", "-c", script + call).split()

    assert complete("ch") == ["checkpoint", "check-cluster", "check"]
    assert complete("export", "out", "--format", "p") == ["paddle", "paddle-params"]
    assert complete("completion", "z") == ["zsh"]
    # Which leaves it to bash to offer files.
    assert complete("run", "") == []
    for command in commands_of(lockstep):
        assert set(complete(command, "--")) == options_of(lockstep, command)


def test_every_argument_says_what_it_does(lockstep):
    rows = re.findall(r"^\| `(.*?)` \|(.*)\|$", lockstep("manual", "markdown").stdout, re.M)
    assert len(rows) > 80
    assert [name for name, meaning in rows if not meaning.partition("Default:")[0].strip()] == []


def test_the_generated_pages_are_current(lockstep):
    cure = "run scripts/write_references.sh"
    assert (ROOT / "docs/commands.md").read_text() == lockstep("manual", "markdown").stdout, cure
    fields = output_of(sys.executable, "-B", ROOT / "scripts/job_reference.py")
    assert (ROOT / "docs/job-reference.md").read_text() == fields, cure


def test_the_manuals_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
        for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose):
            name, _, anchor = link.partition("#")
            target = Path(os.path.normpath(page.parent / name)) if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
