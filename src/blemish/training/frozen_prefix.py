"""Splits any network after its frozen layers, so that their activations are computed once per image."""

from collections.abc import Callable
from contextlib import ExitStack, suppress

import torch
from torch import nn


class _StopForward(Exception):
    pass


class FrozenPrefix:
    """The split point of a network: the input of the last frozen module that no skip connection bypasses.

    Candidates are tried from the last to the first, until prefix and suffix reproduce the network's output.
    The methods take the network as an argument, so that they also work on copies of it.

    Parameters
    ----------
    network : torch.nn.Module
        In evaluation mode, with `requires_grad` already set on its trainable parameters.
    example_batch : Tensor
        Two different inputs.
    """

    def __init__(self, network: nn.Module, example_batch: torch.Tensor) -> None:
        self._dummy_input = torch.zeros_like(example_batch[:1])
        with torch.no_grad():
            expected = network(example_batch)
            candidates = _list_split_candidates(network, example_batch)
            for name in reversed(candidates):
                self._split_module_name = name
                with suppress(RuntimeError):  # a skip connection carries the dummy input's batch size
                    output = self.run_suffix(network, self.run_prefix(network, example_batch))
                    if output.shape == expected.shape and output.allclose(expected, rtol=1e-4, atol=1e-5):
                        return
        self._split_module_name = candidates[0]

    def run_prefix(self, network: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
        """Return the activations of `inputs` at the split point."""
        captured = []

        def capture_and_stop(module: nn.Module, arguments: tuple[torch.Tensor, ...]) -> None:
            captured.append(arguments[0])
            raise _StopForward

        with torch.no_grad(), self._register_hook(network, capture_and_stop), suppress(_StopForward):
            network(inputs)
        return captured[0]

    def run_suffix(self, network: nn.Module, activations: torch.Tensor) -> torch.Tensor:
        """Run a dummy input up to the split point, substitute `activations`, and return the output."""
        with self._register_hook(network, lambda _, arguments: (activations.clone(), *arguments[1:])):
            return network(self._dummy_input)

    def _register_hook(
        self, network: nn.Module, hook: Callable[..., object]
    ) -> torch.utils.hooks.RemovableHandle:
        return network.get_submodule(self._split_module_name).register_forward_pre_hook(hook)


def trace_module_order(network: nn.Module, example_batch: torch.Tensor) -> list[str]:
    """Return the names of the submodules in the order in which a forward pass first calls them."""
    called: dict[str, None] = {}
    with torch.no_grad(), ExitStack() as hooks:
        for name, module in network.named_modules():
            hooks.enter_context(
                module.register_forward_pre_hook(lambda *_, name=name: called.setdefault(name))
            )
        network(example_batch)
    return list(called)


def _list_split_candidates(network: nn.Module, example_batch: torch.Tensor) -> list[str]:
    """Return the module names in call order, up to and including the first with trainable parameters."""
    names = trace_module_order(network, example_batch)
    for index, name in enumerate(names):
        if any(
            parameter.requires_grad for parameter in network.get_submodule(name).parameters(recurse=False)
        ):
            return names[: index + 1]
    return names
