"""The official vLLM wheel. Without a GPU, it runs on the kernels in ../vllm_plugin."""

import os
import shutil

WITHOUT_GPU = {
    "VLLM_TARGET_DEVICE": "cpu",
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}
os.environ.update({"GLOO_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1"})
if not shutil.which("nvidia-smi"):
    os.environ.update(WITHOUT_GPU)
