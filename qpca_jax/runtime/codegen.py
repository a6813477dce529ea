"""Write vector code for this CPU in Python, and compile it with LLVM.

Arithmetic on the classes here computes nothing: it appends instructions to the function that is
being built. A `for` over `Code.count` or `Code.subsets` runs its body once, and so writes a loop.
"""

import ctypes
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

from llvmlite import binding, ir

LANES = 4

_INT, _DOUBLE, _POINTER = ir.IntType(64), ir.DoubleType(), ir.PointerType()
_PAIR = ir.VectorType(_DOUBLE, 2)


def widest_lanes() -> int:
    """Return how many doubles this CPU's largest registers hold, and at least `LANES`."""
    return 8 if binding.get_host_cpu_features().get("avx512f") else LANES


def _constant(kind: Any, number: float) -> Any:
    return kind(number if kind == _INT else [float(number)] * kind.count)


def _operator(instruction: str) -> Callable[[Value, Value | float], Value]:
    def emit(left: Value, right: Value | float) -> Value:
        other = right.ir if isinstance(right, Value) else _constant(left.ir.type, right)
        if left.ir.type == _INT:
            return Value(left.builder, getattr(left.builder, instruction)(left.ir, other))
        fusable = getattr(left.builder, f"f{instruction}")(left.ir, other, flags=["contract"])
        return Value(left.builder, fusable)

    return emit


@dataclass
class Value:
    """An integer, an address, or a real number in each lane."""

    builder: Any
    ir: Any

    __add__, __sub__, __mul__, __and__ = map(_operator, ("add", "sub", "mul", "and_"))

    def __neg__(self) -> Value:
        return Value(self.builder, self.builder.fneg(self.ir))


class Complex(NamedTuple):
    """A complex number in each lane. In a factor of `dot`, a part that is None is zero."""

    real: Any
    imag: Any

    def conj(self) -> Complex:
        return Complex(self.real, -self.imag)


def dot(left: Iterable[Complex], right: Iterable[Complex], start: Complex | None = None) -> Complex:
    """Return `start` plus the sum of products, as chains of fused multiply-adds."""
    real, imag = ([part] for part in start) if start else ([], [])
    for a, b in zip(left, right, strict=True):
        if a.real:
            real.append(a.real * b.real)
            imag.append(a.real * b.imag)
        if a.imag:
            real.append(-a.imag * b.imag)
            imag.append(a.imag * b.real)
    return Complex(reduce(Value.__add__, real), reduce(Value.__add__, imag))


class Code:
    """The control flow and the memory access of one function."""

    def __init__(self, function: Any, lanes: int) -> None:
        self.lanes, self._vector = lanes, ir.VectorType(_DOUBLE, lanes)
        self._builder: Any = ir.IRBuilder(function.append_basic_block())
        self.arguments = [self._value(argument) for argument in function.args]
        self.zero = self._value(ir.Constant(self._vector, None))

    def _value(self, value: Any) -> Value:
        return Value(self._builder, value)

    def _loop(self, advance: Callable[[Value], Value], stop: Any) -> Iterator[Value]:
        builder, before = self._builder, self._builder.block
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = builder.phi(_INT)
        index.add_incoming(_INT(0), before)
        yield self._value(index)
        following = advance(self._value(index)).ir
        index.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("!=", following, stop), body, after)
        builder.position_at_end(after)

    def count(self, n: Value) -> Iterator[Value]:
        """Loop over `range(n)`, which must not be empty."""
        return self._loop(lambda index: index + 1, n.ir)

    def between(self, start: Value, stop: Value) -> Iterator[Value]:
        """Loop over `range(start, stop)`, which may be empty."""
        with self._builder.if_then(self._builder.icmp_signed("<", start.ir, stop.ir)):
            for index in self.count(stop - start):
                yield start + index

    def subsets(self, mask: Value) -> Iterator[Value]:
        """Loop over the integers whose bits are all in `mask`, in increasing order."""
        return self._loop(lambda index: (index - mask) & mask, _INT(0))

    def switch(self, which: Value, n: int) -> Iterator[int]:
        """Write one branch for each value of `which` in `range(n)`."""
        builder, after = self._builder, self._builder.append_basic_block()
        table = builder.switch(which.ir, after)
        for case in range(n):
            block = builder.append_basic_block()
            table.add_case(_INT(case), block)
            builder.position_at_end(block)
            yield case
            builder.branch(after)
        builder.position_at_end(after)

    def variable(self, value: Value | int) -> Variable:
        """Return a place for a value that a loop changes."""
        first = value if isinstance(value, Value) else self._value(_INT(value))
        with self._builder.goto_entry_block():
            variable = Variable(self._builder, self._builder.alloca(first.ir.type))
        variable.set(first)
        return variable

    def offset(self, array: Value, words: Value | int) -> Value:
        """Return the address that lies some 8-byte words further on."""
        index = words.ir if isinstance(words, Value) else _INT(words)
        return self._value(self._builder.gep(array.ir, [index], source_etype=_INT))

    def _load(self, kind: Any, array: Value, words: Value | int) -> Any:
        return self._builder.load(self.offset(array, words).ir, align=8, typ=kind)

    def integer(self, array: Value, words: Value | int) -> Value:
        return self._value(self._load(_INT, array, words))

    def vector(self, array: Value, words: Value | int) -> Value:
        return self._value(self._load(self._vector, array, words))

    def splat(self, array: Value, words: Value | int) -> Value:
        """Read one real number into every lane."""
        first = self._builder.insert_element(
            self.zero.ir, self._load(_DOUBLE, array, words), _INT(0)
        )
        return self._value(self._shuffle(first, first, [0] * self.lanes))

    def store(self, value: Value, array: Value, words: Value | int) -> None:
        self._builder.store(value.ir, self.offset(array, words).ir, align=8)

    def _shuffle(self, first: Any, second: Any, picks: Sequence[int]) -> Any:
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), list(picks))
        return self._builder.shuffle_vector(first, second, mask)

    def totals(self, values: Sequence[Value]) -> Value:
        """Sum the lanes of each of four values, into one lane each."""

        def fold(a: Value, b: Value) -> Value:
            even, odd = (self._shuffle(a.ir, b.ir, range(i, 2 * LANES, 2)) for i in (0, 1))
            return self._value(even) + self._value(odd)

        return fold(fold(*values[:2]), fold(*values[2:]))

    def times_i(self, value: Value) -> Value:
        """Multiply by i, where the lanes hold two of NumPy's complex numbers."""
        return self._value(self._shuffle(value.ir, (-value).ir, [LANES + 1, 0, LANES + 3, 2]))

    def gather(self, arrays: Sequence[Value], index: Value) -> Complex:
        """Read one entry from each lane's own array of NumPy's complex numbers."""
        pairs = [self._load(_PAIR, array, index * 2) for array in arrays]
        even, odd = (self._shuffle(pairs[i], pairs[i + 2], range(4)) for i in (0, 1))
        parts = (self._shuffle(even, odd, [i, i + 4, i + 2, i + 6]) for i in (0, 1))
        return Complex(*map(self._value, parts))

    def scatter(self, number: Complex, arrays: Sequence[Value], index: Value) -> None:
        """Write one entry of each lane's own array of NumPy's complex numbers."""
        for lane, array in enumerate(arrays):
            pair = self._shuffle(number.real.ir, number.imag.ir, [lane, LANES + lane])
            self.store(self._value(pair), array, index * 2)

    def finish(self) -> None:
        self._builder.ret_void()


class Variable(NamedTuple):
    """A value that can be replaced."""

    builder: Any
    place: Any

    def get(self) -> Value:
        return Value(self.builder, self.builder.load(self.place))

    def set(self, value: Value) -> None:
        self.builder.store(value.ir, self.place)


def compile_function(write: Callable[..., None], lanes: int = LANES) -> Callable[..., None]:
    """Compile what `write(code, *arguments)` writes. The result runs without Python's lock.

    Arguments whose names start with `n_` are integers, and the others are addresses. Only
    the default number of `lanes` can use `totals`, `times_i`, `gather` and `scatter`.
    """
    _, *names = inspect.signature(write).parameters
    kinds = [_INT if name.startswith("n_") else _POINTER for name in names]
    source = ir.Module()
    code = Code(ir.Function(source, ir.FunctionType(ir.VoidType(), kinds), write.__name__), lanes)
    write(code, *code.arguments)
    code.finish()

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    module = binding.parse_assembly(str(source), binding.create_context())
    # The code is vectorized already, so it only needs its variables moved to registers.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    types = [ctypes.c_int64 if kind is _INT else ctypes.c_void_p for kind in kinds]
    function: Any = ctypes.CFUNCTYPE(None, *types)(engine.get_function_address(write.__name__))
    function.engine = engine  # It owns the machine code.
    return function
