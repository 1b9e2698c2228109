"""LLVM IR to machine code for this processor."""

from __future__ import annotations

import itertools
import sys
import threading
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding as llvm

from ingle.runtimes.cpu import windows

_next_library = itertools.count().__next__


class Processor(NamedTuple):
    """In LLVM's words."""

    triple: str
    name: str
    features: dict[str, bool]

    @staticmethod
    def host() -> Processor:
        triple, name = llvm.get_process_triple(), llvm.get_host_cpu_name()
        return Processor(triple, name, llvm.get_host_cpu_features())


class Jit:
    def __init__(self, processor: Processor | None = None) -> None:
        """Code for another processor than the host can be compiled, but not linked."""
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple, name, self.features = processor or Processor.host()
        # On Windows llvmlite has only RuntimeDyld, which is unreliable with COFF objects, and may
        # put an object's sections over 2 GB apart. So make ELF ones, with 64-bit addresses.
        is_windows = "windows" in triple
        self.triple = f"{triple}-elf" if is_windows else triple
        reloc, model = ("static", "large") if is_windows else ("pic", "small")
        flags = llvm.FeatureMap(self.features).flatten()
        if name.startswith("znver"):  # AMD's gathers and scatters are slower than single accesses.
            flags += ",+prefer-no-gather,+prefer-no-scatter"
        self._machine = llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=name, features=flags, opt=2, reloc=reloc, codemodel=model
        )
        self._linker = llvm.create_lljit_compiler(use_jit_link=not is_windows, suppress_errors=True)
        # These serve every kernel, since llvmlite never frees a pass manager.
        self._inliner = llvm.create_new_module_pass_manager()
        self._inliner.add_always_inliner_pass()
        # The first half of -O2. The second half vectorizes, which kernels have done already.
        self._simplifier = self._pass_builder().getFunctionPassManager()
        self._lock = threading.Lock()
        self.toolchain = f"llvmlite {llvmlite.__version__} simplified {self.triple} {name} {flags}"

    def compile(self, source: str) -> bytes:
        """llvmlite runs one call at a time, but without the GIL, so Python goes on meanwhile."""
        with self._lock:
            return self._compile(source)

    def _compile(self, source: str) -> bytes:
        context = llvm.create_context()
        module = llvm.parse_assembly(source, context)
        module.triple, module.data_layout = self.triple, str(self._machine.target_data)
        module.verify()
        self._inliner.run(module, self._pass_builder())
        for function in module.functions:
            if not function.is_declaration:
                self._simplifier.run(function, self._pass_builder())
        return bytes(self._machine.emit_object(module))

    def _pass_builder(self) -> Any:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        return llvm.create_pass_builder(self._machine, options)

    def link(self, binary: bytes, *names: str) -> Any:
        """A mapping from these functions' names to their addresses, which keeps the code loaded."""
        library = llvm.JITLibraryBuilder().add_object_img(binary)
        if sys.platform == "win32":
            for name in windows.undefined_symbols(binary):
                library.import_symbol(name, windows.address_of(name))
        else:
            library.add_current_process()
        for name in names:
            library.export_symbol(name)
        return library.link(self._linker, f"library{_next_library()}")
