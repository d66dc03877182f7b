"""Stand-ins for the ways in which a GPU can be there and not work, with torch's own messages."""

import torch

from dgl_textssl import _devices as devices

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver"
NO_CODE = "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be"
BUSY = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"


def plug_in(monkeypatch, error=None, driver=(13, 0), capability=(9, 0)):
    """One GPU under a torch for CUDA 13.0. Its first kernel raises ``error``."""

    def run_a_kernel(index):
        if error:
            raise RuntimeError(error)

    def ask(answer):
        return lambda index: run_a_kernel(index) if error == OLD_DRIVER else answer

    monkeypatch.setattr(devices, "_run_a_kernel", run_a_kernel)
    monkeypatch.setattr(devices, "driver_cuda", lambda: driver)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", ask(capability))
    monkeypatch.setattr(torch.cuda, "get_device_name", ask("Some GPU"))


FAULTS = [
    ({"error": OLD_DRIVER, "driver": (12, 2)}, "driver supports only CUDA 12.2: update the driver, or .* for CUDA 12"),
    ({"error": NO_CODE, "capability": (7, 0)}, "it is sm_70 .* code for sm_75, sm_80, sm_90a only: .* an older CUDA"),
    ({"error": NO_CODE, "capability": (12, 0)}, "it is sm_120 .* a newer CUDA"),
    ({"error": BUSY}, "busy or unavailable.*nvidia-smi"),
]
