"""Every ranking, multi-task and matching model of torch-rechub, as it is."""

import torch
from torch.nn import functional as F
from torch_rechub.basic.features import DenseFeature, SequenceFeature, SparseFeature
from torch_rechub.basic.initializers import RandomNormal
from torch_rechub.models import matching, multi_task, ranking
from torch_rechub.models.matching import dssm_senet

from torch_modules import BATCH_SIZE, ITEMS, KINDS, USERS
from torch_modules.case import Case

WIDTH = 4
NORMAL = RandomNormal(0, 0.5)
SIZES = {"user": USERS, "item": ITEMS, "kind": KINDS, "other": ITEMS}
MLP = {"dims": [8, 4]}
TASKS = ["classification", "classification"]


def sparse(*names, width=WIDTH, times=1, **options):
    return [
        SparseFeature(name, SIZES[name] * times, width, initializer=NORMAL, **options)
        for name in names
    ]


def listed(name, pooling="concat", shared_with="item"):
    return [SequenceFeature(name, ITEMS, WIDTH, pooling, shared_with, 0, NORMAL)]


def dense():
    return [DenseFeature("price"), DenseFeature("x", 5)]


def fields(**options):
    return sparse("user", "item", "kind", **options)


def of_clicks(module):
    return Case(module, lambda m, b: F.binary_cross_entropy(m(b).view(-1), b["click"].float()))


def of_tasks(module, first=0):
    def loss(module, batch):
        scores = module(batch)[:, first:]
        tasks = enumerate(["click", "buy"])
        return sum(F.binary_cross_entropy(scores[:, at], batch[it].float()) for at, it in tasks)

    return Case(module, loss, label=["click", "buy"])


def of_lists(module, **options):
    """The first item of each row is the right one."""

    def loss(module, batch):
        logits = module(batch)
        return F.cross_entropy(logits, torch.zeros(len(logits), dtype=torch.long))

    return Case(module, loss, label=None, **options)


def of_catalogue(module):
    return Case(module, lambda m, b: F.cross_entropy(m(b), b["item"]), label=None)


def case_afm():
    return of_clicks(ranking.AFM(fields(), WIDTH, t=5))


def case_autoint():
    return of_clicks(ranking.AutoInt(fields(), dense()[:1], num_layers=2, mlp_params=MLP))


def case_bst():
    history, target = listed("history"), sparse("item")
    return of_clicks(ranking.BST(sparse("user"), history, target, MLP, nhead=2, dropout=0))


def case_dcn():
    return of_clicks(ranking.DCN(fields() + dense(), 2, MLP))


def case_dcn_v2():
    return of_clicks(ranking.DCNv2(fields() + dense(), 2, MLP, low_rank=3, num_experts=2))


def case_deep_ffm():
    return of_clicks(ranking.DeepFFM(fields(width=1), fields(times=3), WIDTH, MLP))


def case_fat_deep_ffm():
    return of_clicks(ranking.FatDeepFFM(fields(width=1), fields(times=3), WIDTH, 1, MLP))


def case_deepfm():
    shared = fields()
    return of_clicks(ranking.DeepFM(shared + dense(), shared, MLP | {"dropout": 0.2}))


def case_din():
    return of_clicks(ranking.DIN(sparse("user"), listed("history"), sparse("item"), MLP, MLP))


def case_edcn():
    return of_clicks(ranking.EDCN(fields(), 2, dict(MLP), bridge_type="attention_pooling"))


def case_fibinet():
    return of_clicks(ranking.FiBiNet(fields(), MLP, reduction_ratio=1))


def case_wide_deep():
    return of_clicks(ranking.WideDeep(dense(), fields() + listed("history", "sum"), MLP))


def case_aitm():
    return of_tasks(multi_task.AITM(fields() + dense(), 2, MLP, [MLP, MLP]))


def case_esmm():
    return of_tasks(multi_task.ESMM(sparse("user"), sparse("item", "kind"), MLP, MLP), first=1)


def case_mmoe():
    return of_tasks(multi_task.MMOE(fields() + dense(), TASKS, 3, MLP, [MLP, MLP]))


def case_ple():
    return of_tasks(multi_task.PLE(fields() + dense(), TASKS, 2, 1, 1, MLP, [MLP, MLP]))


def case_shared_bottom():
    return of_tasks(multi_task.SharedBottom(fields() + dense(), TASKS, MLP, [MLP, MLP]))


def users():
    return sparse("user") + listed("history", "mean")


def towers():
    return sparse("user"), listed("history"), sparse("item"), listed("wrong")


# Its results are never near 0, where normalising them would magnify rounding errors.
TOWER = {"dims": [8, WIDTH], "activation": "sigmoid"}


def case_comirec_dr():
    module = matching.ComirecDR(*towers(), max_length=6, interest_num=2)
    # The library leaves this parameter uninitialised.
    torch.nn.init.normal_(module.capsule.w)
    return of_lists(module)


def case_comirec_sa():
    return of_lists(matching.ComirecSA(*towers(), interest_num=2))


def case_dssm():
    return of_clicks(matching.DSSM(users(), sparse("item", "kind"), TOWER, TOWER))


def case_dssm_senet():
    module = dssm_senet.DSSM(sparse("user", "kind"), sparse("item", "other"), TOWER, TOWER)
    # A gate of one unit may be shut for all rows, and its tower then normalises rounding errors.
    for weights in [*module.user_senet.parameters(), *module.item_senet.parameters()]:
        weights.data.abs_()
    return of_clicks(module)


def case_facebook_dssm():
    wrong = sparse("other", shared_with="item")
    return Case(
        matching.FaceBookDSSM(users(), sparse("item"), wrong, TOWER, TOWER),
        lambda m, b: -torch.sub(*m(b)).sigmoid().log().mean(),
        lambda m, b: m(b)[0],
        None,
    )


def case_gru4rec():
    return of_lists(matching.GRU4Rec(*towers(), TOWER))


def case_mind():
    module = matching.MIND(*towers(), max_length=6, interest_num=2, dynamic_interest=True)
    # Its user tower draws random numbers in evaluation mode too.
    return of_lists(module, score=lambda m, b: m.item_tower(b))


def case_sasrec():
    lists = listed("seq", shared_with=None) + listed("next", shared_with="seq")
    lists += listed("wrong", shared_with="seq")

    def logits(module, batch):
        return module(batch | {"seq": batch["history"]})

    def loss(module, batch):
        right, wrong = logits(module, batch)
        return -F.logsigmoid(right - wrong).mean()

    module = matching.SASRec(lists, max_len=6, dropout_rate=0, num_heads=2)
    return Case(module, loss, lambda m, b: logits(m, b)[0], None)


def case_sine():
    module = matching.SINE(["history"], ["item"], ["wrong"], ITEMS, WIDTH, 5, 6, 2, 6)
    # With the library's tiny first values, rounding picks the top concepts.
    for table in (module.item_embedding, module.concept_embedding):
        torch.nn.init.normal_(table.weight)
    return of_lists(module)


def case_stamp():
    return of_catalogue(matching.STAMP(listed("history")[0], 0.5, 0.5))


def case_youtube_dnn():
    return of_lists(matching.YoutubeDNN(users(), sparse("item"), listed("wrong"), TOWER))


def case_youtube_sbc():
    weights = [DenseFeature("price")]
    module = matching.YoutubeSBC(users(), sparse("item"), weights, TOWER, TOWER, BATCH_SIZE)
    return of_lists(module, score=lambda m, b: m.user_tower(b))


# torch.export cannot trace the rest.


def case_dien():
    lists = listed("history"), listed("wrong")
    module = ranking.DIEN(sparse("user"), *lists, sparse("item"), MLP)
    return Case(module, lambda m, b: m(b)[1], lambda m, b: m(b)[0])


def case_narm():
    return of_catalogue(matching.NARM(listed("next")[0], 5, 0, 0))
