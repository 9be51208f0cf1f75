"""One traced function as an ONNX graph, whose initialisers are exactly its parameters."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from onnxscript import ir
from torch import Tensor
from torch.export import ExportedProgram

from lionet_torch.errors import ExportError, explained
from lionet_torch.tracing import quietly
from lionet_torch.training_ops import rewrite_for_training


class Graph:
    def __init__(self, program: ExportedProgram, input_names: Sequence[str],
                 output_names: Sequence[str], what: str) -> None:
        rewrite_for_training(program)
        with explained(f"{what} has no form in ONNX"), quietly():
            # Optimising would fold parameters into each other, and lose their names.
            exported = torch.onnx.export(program, dynamo=True, optimize=False, verbose=False)
        self._model = exported.model
        self._graph = exported.model.graph
        signature = exported.exported_program.graph_signature
        # By their names in the traced function.
        self.changed = {*signature.buffers_to_mutate.values(),
                        *signature.parameters_to_mutate.values()}
        self._name_ends(input_names, output_names)
        for node in self._graph:
            node.metadata_props.clear()  # Stack traces, with the user's paths.
            if node.op_type == "BatchNormalization":
                # Under ONNX's own name, some exporters would have dropped its `training_mode`.
                node.domain = ""
            if node.op_type == "Dropout" and len(node.inputs) == 2:
                # That of an attention, which the exporter leaves switched off.
                on = self._constant(ir.tensor(np.array(True)), f"{node.outputs[0].name}/training")
                node.resize_inputs(3)
                node.replace_input_with(2, on)

    def running_statistics(self) -> set[str]:
        """The buffers that its batch norms update."""
        return {value.name for node in self._graph
                if node.op_type == "BatchNormalization" and node.attributes.get_int("training_mode")
                for value in node.inputs[3:]}

    def keep_as_parameters(self, names: Mapping[str, str]) -> None:
        """Renames those initialisers, and joins any that get one name. The rest become nodes."""
        values = list(self._graph.initializers.values())
        self._graph.initializers.clear()
        self.parameters: dict[str, ir.Value] = {}
        for value in values:
            name = names.get(value.name)
            if not value.uses():
                continue
            if name is None:
                value.replace_all_uses_with(self._constant(value.const_value, value.name))
            elif name in self.parameters:
                value.replace_all_uses_with(self.parameters[name])
            else:
                self.parameters[name] = value
        for name, value in self.parameters.items():
            value.name = name
            self._graph.initializers.add(value)

    def save(self, folder: Path, stem: str, weights: Mapping[str, ir.ExternalTensor]) -> str:
        """Returns the file's name. That has a hash of the nodes, so a job does not take the
        checkpoint of another module or loss for its own."""
        for name, value in self.parameters.items():
            value.const_value = weights.get(name, value.const_value)
        model = ir.to_proto(self._model)
        digest = hashlib.sha256(b"".join(node.SerializeToString() for node in model.graph.node))
        path = folder / f"{stem}-{digest.hexdigest()[:8]}.onnx"
        path.write_bytes(model.SerializeToString())
        return path.name

    def _constant(self, tensor: ir.TensorProtocol, name: str) -> ir.Value:
        node = ir.node("Constant", [], {"value": tensor})
        node.outputs[0].name = name
        self._graph.insert_before(self._graph[0], node)
        return node.outputs[0]

    def _name_ends(self, input_names: Sequence[str], output_names: Sequence[str]) -> None:
        """Parameters may have any name without a slash, so all other values get one."""
        for node in self._graph:
            for value in node.outputs:
                value.name = f"/{value.name}"
        for value, name in zip(self._graph.inputs, input_names, strict=True):
            value.name = f"/input/{name}"
        for index, name in enumerate(output_names):
            node = ir.node("Identity", [self._graph.outputs[index]])
            output = node.outputs[0]
            output.name, output.type, output.shape = name, node.inputs[0].type, node.inputs[0].shape
            self._graph.append(node)
            self._graph.outputs[index] = output


def write_weights(path: Path, tensors: Mapping[str, Tensor]) -> dict[str, ir.ExternalTensor]:
    """One file of external data, which the graphs beside it share."""
    places = {}
    with path.open("wb") as file:
        for name, tensor in tensors.items():
            array = tensor.detach().numpy().astype("<f4", copy=False)
            if not np.isfinite(array).all():
                raise ExportError(f"the parameter '{name}' holds a NaN or an infinity")
            places[name] = ir.ExternalTensor(path.name, file.tell(), array.nbytes,
                                             ir.DataType.FLOAT, shape=ir.Shape(array.shape),
                                             name=name)
            file.write(array.tobytes())
    return places
