"""Export, ONNX Runtime, and two real processes."""

import pytest
import torch
import torch.distributed as dist
from torch.export import Dim

from hsirestore import metrics, models
from tests.helpers import shaken
from tests.models.test_state_dicts import old_weights, users_network

SMALL = {"dim": 8, "groups": 1, "depth": 1, "heads": 2, "upsample_dim": 4}
NETWORKS = {
    "SSAformer": lambda: models.SSAformer(3, 2, pool=2, bicubic_skip=True, local_contrast=True, **SMALL),
    "MANDenoiser": lambda: models.MANDenoiser(span=3, dim=8, layers=1, heads=2),
}


@pytest.mark.skipif(torch.__version__ < "2.9", reason="export with free sizes needs torch 2.9")
@pytest.mark.parametrize("name", NETWORKS)
def test_export_and_onnx_keep_a_free_size(name):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = shaken(NETWORKS[name]()).eval()
    free = ({2: Dim("height", min=8, max=4096), 3: Dim("width", min=8, max=4096)},)
    program = torch.export.export(model, (torch.rand(1, 3, 16, 20),), dynamic_shapes=free)
    torch.onnx.export(program, f="model.onnx", verbose=False)
    runtime = onnxruntime.InferenceSession("model.onnx")
    for size in [(50, 35), (40, 80), (8, 9)]:
        x = torch.rand(1, 3, *size)
        torch.testing.assert_close(program.module()(x), model(x), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(
            torch.from_numpy(runtime.run(None, {"x": x.numpy()})[0]), model(x), atol=1e-4, rtol=1e-4
        )


def train_and_score(rank, folder):
    from hsirestore.metrics.torchmetrics import RestorationScores

    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
    torch.manual_seed(0)
    pred, target = torch.rand(2, 4, 3, 12, 12)
    mine = slice(0, 3) if rank == 0 else slice(3, 4)
    metric = RestorationScores(scale=2)
    metric.update(pred[mine], target[mine])
    expected = metrics.evaluate(pred, target, scale=2).to_dict()
    assert {name: float(score) for name, score in metric.compute().items()} == pytest.approx(expected, rel=1e-5)

    switches = [{}, {"spatial": False}, {"spectral": False}, {"deformable": False}, {"checkpointing": True}]
    networks = [models.SSAformer(3, 2, **SMALL, **off) for off in [*switches, switches[1] | switches[2]]]
    switches = [
        {},
        {"dense": False},
        {"attention": False},
        {"checkpointing": True},
        {"dense": False, "attention": False},
    ]
    for network in networks + [models.MANDenoiser(dim=8, **off) for off in switches]:
        network(pred[:2]).square().mean().backward()
        together = [parameter.grad for parameter in network.parameters()]
        parallel = torch.nn.parallel.DistributedDataParallel(network)
        for _ in range(2):  # an unused parameter makes the second step fail
            parallel.zero_grad()
            parallel(pred[rank : rank + 1]).square().mean().backward()
        torch.testing.assert_close([parameter.grad for parameter in network.parameters()], together)

    old, mine = (users_network() for _ in range(2))
    for network in (old, mine)[: 2 - rank]:  # the second rank gets them by DDP's broadcast alone
        network.load_state_dict(old_weights())
    parallel = torch.nn.parallel.DistributedDataParallel(mine)
    (parallel(pred[:2]) + parallel(target[:2])).sum().backward()  # each call writes to the buffers
    torch.testing.assert_close(mine(pred[:2]), old(pred[:2]))
    dist.destroy_process_group()
    (folder / f"done-{rank}").touch()


def test_ddp_and_the_metric_on_two_uneven_ranks(tmp_path):
    torch.multiprocessing.spawn(train_and_score, (tmp_path,), nprocs=2)
    assert len(list(tmp_path.glob("done-*"))) == 2
