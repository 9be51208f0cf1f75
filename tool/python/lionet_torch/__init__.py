"""Writes a PyTorch module and its loss as ONNX graphs, and a job that trains them.

This is the half of `lionet.Job.from_torch` that needs PyTorch. It does not need Lionet's library.
"""

from lionet_torch.errors import ExportError
from lionet_torch.job_folder import JobFolder

__all__ = ["ExportError", "JobFolder"]
