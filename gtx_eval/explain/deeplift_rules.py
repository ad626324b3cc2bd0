"""DeepLIFT's multipliers for torch's functions, however a model calls them: as modules, functions or methods.

A model runs twice under `MultiplierMode`. The first pass, on the baseline, records the argument of each nonlinear
function. The second pass, on the input, replaces each such function's gradient with a multiplier `m` for which
`sum(m * (x - x0)) == y - y0`. Linear functions keep their gradients.
"""

import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

lazy from hub_datasets.errors import InvalidInputError

type _Function = Callable[..., Tensor]

_ELEMENTWISE_NAMES = frozenset(
    {"relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish", "softplus", "softsign"}
    | {"sigmoid", "log_sigmoid", "tanh", "hardtanh", "hardsigmoid", "hardswish", "clamp", "clamp_min", "clamp_max"}
    | {"abs", "square", "sqrt", "rsqrt", "reciprocal", "pow", "exp", "expm1", "log", "log1p", "erf", "asinh"}
)
_BILINEAR_NAMES = frozenset({"mul", "imul", "matmul", "mm", "bmm", "baddbmm", "addcmul", "einsum"})
_MAXIMUM_NAMES = frozenset({"amax", "max_pool1d", "max_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d"})
_INTEGRATED_NAMES = frozenset({"topk", "linalg_vector_norm"})
_UNARY_NAMES = _ELEMENTWISE_NAMES | _MAXIMUM_NAMES | _INTEGRATED_NAMES
_INTEGRATION_STEP_COUNT = 256
# Below this multiple of the rounding error, a difference quotient is noise, and the derivative replaces it.
_MIN_DIFFERENCE_IN_EPSILONS = 100


class _CustomGradient(torch.autograd.Function):
    """Returns `output`, and computes the gradient of `inputs` with `propagate`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, output: Tensor, propagate: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.propagate = propagate
        return output.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.propagate(gradient), None, None


def _attach_gradient(inputs: Tensor, output: Tensor, propagate: Callable[[Tensor], Tensor]) -> Tensor:
    result: Tensor = _CustomGradient.apply(inputs, output.detach(), propagate)
    return result


def _are_distinct(values: Tensor, reference: Tensor) -> Tensor:
    rounding_error = torch.finfo(values.dtype).eps * torch.maximum(values.abs(), reference.abs())
    return (values - reference).abs() > _MIN_DIFFERENCE_IN_EPSILONS * rounding_error


def _apply_rescale_rule(function: _Function, inputs: Tensor, reference: Tensor) -> Tensor:
    """Use the slope between the reference and the input as an elementwise function's gradient."""
    values = inputs.detach().requires_grad_()
    output = function(values)
    (derivative,) = torch.autograd.grad(output, values, torch.ones_like(output))
    with torch.no_grad():
        slope = (output - function(reference)) / (values - reference)
        multipliers = slope.where(_are_distinct(values, reference), derivative)
    return _attach_gradient(inputs, output, multipliers.mul)


def _apply_maximum_rule(function: _Function, inputs: Tensor, reference: Tensor) -> Tensor:
    """Assign a rise of a maximum to the input's largest element, and a fall to the reference's, as DeepSHAP does."""
    endpoints = inputs.detach().clone().requires_grad_(), reference.requires_grad_()
    outputs = [function(endpoint) for endpoint in endpoints]
    change = (outputs[0] - outputs[1]).detach()
    difference = (inputs - reference).detach()

    def propagate(gradient: Tensor) -> Tensor:
        rise, fall = torch.autograd.grad(outputs, endpoints, [gradient * change.relu(), gradient * change.clamp_max(0)])
        return ((rise + fall) / difference).where(difference != 0, 0)

    return _attach_gradient(inputs, outputs[0], propagate)


def _apply_integration_rule(function: _Function, inputs: Tensor, reference: Tensor) -> Tensor:
    """Average the gradient of one function along the line from its reference to its input."""
    values = inputs.detach().clone()

    @torch.enable_grad()
    def propagate(gradient: Tensor) -> Tensor:
        total = torch.zeros_like(values)
        for step in range(_INTEGRATION_STEP_COUNT):
            point = torch.lerp(reference, values, (step + 0.5) / _INTEGRATION_STEP_COUNT).requires_grad_()
            total += torch.autograd.grad(function(point), point, gradient)[0]
        return total / _INTEGRATION_STEP_COUNT

    return _attach_gradient(inputs, function(values), propagate)


def _apply_logsumexp_rule(dim: int, inputs: Tensor, reference: Tensor) -> Tensor:
    """Chain the rescale rules of `exp` and `log`, as logarithms, which neither overflow nor underflow."""

    def compute_log_slope(first: Tensor, second: Tensor) -> Tensor:
        distance = (first - second).abs()
        correction = (-(-distance).expm1() / distance).log().where(distance > 0, 0)
        return torch.maximum(first, second) + correction

    values = inputs.detach()
    output = values.logsumexp(dim, keepdim=True)
    log_slopes = compute_log_slope(values, reference) - compute_log_slope(output, reference.logsumexp(dim, True))
    return _attach_gradient(inputs, output, log_slopes.exp().mul)


def _apply_product_rule(function: _Function, factors: Sequence[Tensor], references: Sequence[Tensor]) -> Tensor:
    """Differentiate a product of two factors at their midpoints, which gives each factor its Shapley value."""
    pairs = zip(factors, references, strict=True)
    surrogate = function(*(factor - (factor.detach() - reference) / 2 for factor, reference in pairs))
    return _attach_gradient(surrogate, function(*(factor.detach() for factor in factors)), lambda gradient: gradient)


class MultiplierMode(TorchFunctionMode):
    """Records references while `is_recording`, and then applies DeepLIFT's rules to the same sequence of calls."""

    def __init__(self) -> None:
        super().__init__()
        self.is_recording = True
        self._references: deque[list[Tensor]] = deque()
        self._decompositions: dict[str, Callable[..., object]] = {
            "softmax": self._compute_softmax,
            "log_softmax": self._compute_log_softmax,
            "cross_entropy": self._compute_cross_entropy,
            "logsumexp": self._compute_logsumexp,
        }

    def __torch_function__(
        self, func: Any, types: tuple[type, ...], args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        keywords = dict(kwargs or {})
        positions = [index for index, value in enumerate(args) if isinstance(value, Tensor) and value.requires_grad]
        full_name = getattr(func, "__name__", "")
        name = full_name.strip("_")
        if not positions or not torch.is_grad_enabled():
            return func(*args, **keywords)
        if name in self._decompositions:
            return self._decompositions[name](*args, **keywords)
        if decomposition := _get_decomposition(name, args, keywords):
            with self:
                return decomposition(*args, **keywords)
        is_product = name in _BILINEAR_NAMES and len(positions) > 1
        if not (is_product or (name in _UNARY_NAMES and positions == [0])):
            return func(*args, **keywords)

        is_in_place = bool(keywords.get("inplace")) or full_name in (f"{name}_", "__imul__")

        def call_with(*tensors: Tensor) -> Tensor:
            arguments = list(args)
            for position, tensor in zip(positions, tensors, strict=True):
                arguments[position] = tensor
            if is_in_place:
                arguments[0] = arguments[0].clone()
            output: Tensor = func(*arguments, **keywords)
            return output

        tensors = [args[position] for position in positions]
        references = self._exchange_references(tensors)
        if references is None:
            return func(*args, **keywords)
        if is_product:
            output = _apply_product_rule(call_with, tensors, references)
        elif name == "topk":
            values = _apply_integration_rule(lambda tensor: call_with(tensor)[0], tensors[0], references[0])
            return torch.return_types.topk((values, call_with(tensors[0].detach())[1]))
        elif name in _INTEGRATED_NAMES:
            output = _apply_integration_rule(call_with, tensors[0], references[0])
        elif name in _MAXIMUM_NAMES:
            output = _apply_maximum_rule(call_with, tensors[0], references[0])
        else:
            output = _apply_rescale_rule(call_with, tensors[0], references[0])
        return args[0].copy_(output) if is_in_place else output

    def _exchange_references(self, tensors: Sequence[Tensor]) -> list[Tensor] | None:
        """Record `tensors` and return None, or return what the same call recorded."""
        if self.is_recording:
            self._references.append([tensor.detach().clone() for tensor in tensors])
            return None
        references = self._references.popleft() if self._references else []
        if [reference.shape for reference in references] != [tensor.shape for tensor in tensors]:
            raise InvalidInputError(
                "deeplift needs a model that runs the same operations on an input and its baseline."
            )
        return references

    def _compute_logsumexp(self, inputs: Tensor, dim: int, keepdim: bool = False) -> Tensor:
        references = self._exchange_references([inputs])
        if references is None:
            return inputs.logsumexp(dim, keepdim)
        output = _apply_logsumexp_rule(dim, inputs, references[0])
        return output if keepdim else output.squeeze(dim)

    def _compute_log_softmax(
        self, inputs: Tensor, dim: int, dtype: torch.dtype | None = None, _stacklevel: int = 0
    ) -> Tensor:
        inputs = inputs.to(dtype or inputs.dtype)
        return inputs - self._compute_logsumexp(inputs, dim, keepdim=True)

    def _compute_softmax(self, *arguments: Any, **keywords: Any) -> Tensor:
        log_probabilities = self._compute_log_softmax(*arguments, **keywords)
        with self:
            return log_probabilities.exp()

    def _compute_cross_entropy(
        self, logits: Tensor, target: Tensor, label_smoothing: float = 0.0, **keywords: Any
    ) -> Tensor:
        if label_smoothing or target.is_floating_point():
            return nn.functional.cross_entropy(logits, target, label_smoothing=label_smoothing, **keywords)
        return nn.functional.nll_loss(self._compute_log_softmax(logits, 1), target, **keywords)


def _get_decomposition(name: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> Callable[..., object] | None:
    """Return a function that computes the call `name` from operations that have a rule, if there is one."""
    if name == "div" and not keywords and getattr(arguments[1], "requires_grad", False):
        return lambda numerator, denominator: numerator * denominator.reciprocal()
    if name == "rdiv":
        return lambda denominator, numerator: numerator * denominator.reciprocal()
    if name == "layer_norm":
        return _compute_layer_norm
    if name == "lstm" and isinstance(arguments[1], Sequence):
        return _compute_lstm
    return None


def _compute_layer_norm(
    inputs: Tensor, shape: Sequence[int], weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    axes = tuple(range(-len(shape), 0))
    centered = inputs - inputs.mean(axes, keepdim=True)
    output = centered * (centered.square().mean(axes, keepdim=True) + eps).rsqrt()
    if weight is not None:
        output = output * weight.detach()
    return output if bias is None else output + bias


def _compute_lstm(
    inputs: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layer_count: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute `torch.lstm` step by step, without dropout."""
    directions = (False, True) if is_bidirectional else (False,)
    weight_count = len(weights) // (layer_count * len(directions))
    sequence = inputs.transpose(0, 1) if is_batch_first else inputs
    final_hidden: list[Tensor] = []
    final_cells = []
    for _ in range(layer_count):
        outputs = []
        for is_reversed in directions:
            index = len(final_hidden)
            input_weight, hidden_weight, *others = weights[index * weight_count : (index + 1) * weight_count]
            bias = others.pop(0) + others.pop(0) if has_biases else None
            hidden = state[0][index]
            cell = state[1][index]
            steps = []
            for projected in nn.functional.linear(sequence.flip(0) if is_reversed else sequence, input_weight, bias):
                gates = projected + nn.functional.linear(hidden, hidden_weight)
                input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
                cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
                # The remaining weight, if any, is the projection of `proj_size`.
                hidden = functools.reduce(nn.functional.linear, others, output_gate.sigmoid() * cell.tanh())
                steps.append(hidden)
            outputs.append(torch.stack(steps[::-1] if is_reversed else steps))
            final_hidden.append(hidden)
            final_cells.append(cell)
        sequence = torch.cat(outputs, dim=2)
    return sequence.transpose(0, 1) if is_batch_first else sequence, torch.stack(final_hidden), torch.stack(final_cells)
