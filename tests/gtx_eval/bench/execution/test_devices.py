import pytest
import torch

from gtx_eval.bench.execution import devices


def test_acquire_slot_returns_lowest_unlocked_index(tmp_path):
    slots = [devices.acquire_slot(tmp_path / "slots") for _ in range(3)]
    assert [index for index, _ in slots] == [0, 1, 2]
    slots[1][1].release()
    assert devices.acquire_slot(tmp_path / "slots")[0] == 1


@pytest.mark.parametrize(
    ("device", "gpu_count", "expected_indices"),
    [("cuda", 2, [0, 1, 0]), ("cuda", 4, [0, 1, 2]), ("cuda", 1, []), ("cuda:1", 2, []), ("cpu", 2, [])],
)
def test_use_worker_gpu_distributes_workers_over_gpus(device, gpu_count, expected_indices, tmp_path, monkeypatch):
    selected_indices = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(torch.cuda, "device", selected_indices.append)
    for slot in [devices.acquire_slot(tmp_path) for _ in range(3)]:
        monkeypatch.setattr(devices, "_get_process_slot", lambda slot=slot: slot)
        devices.use_worker_gpu(device)
    assert selected_indices == expected_indices
