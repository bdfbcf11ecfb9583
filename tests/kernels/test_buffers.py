import torch

from graphsage.kernels import buffers


def allocate_large_tensor():
    return buffers.allocate_tensor(1000, 1000, dtype=torch.float32)


def test_buffer_is_reused_only_after_its_last_view_is_deleted():
    buffers.release()
    first = allocate_large_tensor()
    address = first.data_ptr()
    view = first[3:].numpy()
    del first
    second = allocate_large_tensor()
    assert second.data_ptr() != address
    del view
    assert allocate_large_tensor().data_ptr() == address
