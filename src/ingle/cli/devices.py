"""List each backend's devices, and say why any is unavailable."""

from __future__ import annotations

import argparse
import dataclasses
import json
from typing import Any

from ingle.core import dtypes
from ingle.core.errors import DeviceError, IngleError
from ingle.device import discovery, registry
from ingle.device.device import Device

FORMAT_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="a backend or a server's URL (default: all local)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    parser.add_argument(
        "--measure", action="store_true", help="measure bandwidth, FLOP/s and launch cost"
    )


def run(args: argparse.Namespace) -> int:
    report = _report(args.names, args.measure)
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)
    return int(bool(args.names) and not all(each["available"] for each in report["backends"]))


def _report(names: list[str], measure: bool) -> dict[str, Any]:
    report: dict[str, Any] = {"version": FORMAT_VERSION, "default": None, "default_error": None}
    try:
        default = Device.default()
        report["default"] = str(default)
    except DeviceError as error:
        default, report["default_error"] = None, str(error)
    wanted = [each for name in names for each in discovery.expanded(name)]
    wanted = wanted or list(discovery.local_names())
    return report | {"backends": [_backend(name, default, measure) for name in wanted]}


def _backend(name: str, default: Device | None, measure: bool) -> dict[str, Any]:
    is_url = "://" in name
    name = name.strip() if is_url else name.strip().lower()
    extra = registry.provider("remote" if is_url else name.partition(":")[0]).extra
    entry: dict[str, Any] = {"name": name, "available": False, "reason": None, "devices": []}
    entry["install"] = f"pip install 'ingle[{extra}]'" if extra else None
    try:
        devices = Device.enumerate(name) or [Device(name)]  # Opening it says what is missing.
        entry["devices"] = [_device(device, default, measure) for device in devices]
        entry["available"] = True
    except IngleError as error:
        entry["reason"] = str(error)
    return entry


def _device(device: Device, default: Device | None, measure: bool) -> dict[str, Any]:
    usage = {dtype.name: device.dtype_usage(dtype) for dtype in dtypes.ALL}
    entry = {
        "name": str(device),
        "id": list(device.id),
        "default": default is not None and _is_the_default(device, default),
        "hardware": dataclasses.asdict(device.hardware()),
        "float_dtype": device.settings.float_dtype.name,
        "int_dtype": device.settings.int_dtype.name,
        "dtypes": [name for name, each in usage.items() if each.storage],
        "accelerated_dtypes": [name for name, each in usage.items() if each.accelerated],
    }
    if measure:
        peaks = device.performance_stats()
        flops = {dtype.name: rate for dtype, rate in peaks.flops.items()}
        entry["performance"] = vars(peaks) | {"flops": flops}
    return entry


def _is_the_default(device: Device, default: Device) -> bool:
    """Plain "wgpu" is another selector for one of the adapters that are listed."""
    is_an_adapter = {registry.runtime_of(d._selector.name) for d in (device, default)} == {"wgpu"}
    return device == default or (is_an_adapter and device.hardware() == default.hardware())


def _show(report: dict[str, Any]) -> None:
    from rich.console import Console  # Slow to import.
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for backend in sorted(report["backends"], key=lambda each: not each["available"]):
        for device in backend["devices"]:
            table.add_row(device["name"] + " (default)" * device["default"], _summary(device))
        if not backend["available"]:
            table.add_row(backend["name"], f"unavailable: {backend['reason']}", style="dim")
    # Drivers' messages are text, never markup.
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(table)
    console.print(f"\ndefault: {report['default'] or 'none; ' + report['default_error']}")


def _summary(device: dict[str, Any]) -> str:
    hardware, size = device["hardware"], device["hardware"]["memory_bytes"]
    facts = (hardware["name"], size and f"{size / 2**30:.1f} GiB", hardware["driver"])
    missing = [dtype.name for dtype in dtypes.ALL if dtype.name not in device["dtypes"]]
    lines = [
        ", ".join(filter(None, facts)),
        f"dtypes: all{' but ' * bool(missing)}{', '.join(missing)}; "
        f"{device['float_dtype']} and {device['int_dtype']} by default",
    ]
    if device["accelerated_dtypes"]:
        lines.append(f"accelerated: {', '.join(device['accelerated_dtypes'])}")
    if peaks := device.get("performance"):
        flops = [f"{rate / 1e9:,.0f} GFLOP/s in {name}" for name, rate in peaks["flops"].items()]
        launch = f"{peaks['launch_seconds'] * 1e6:.1f} us an op"
        lines.append(", ".join([f"{peaks['bytes_per_second'] / 1e9:,.1f} GB/s", *flops, launch]))
    return "\n".join(lines)
