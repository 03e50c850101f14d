"""`clsched doctor`: what each device is, what it really overlaps, and how many lanes suit it."""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from clsched import _child
from clsched._cli import pocl
from clsched._cli.probes import PREFIX
from clsched._driver import tuning
from clsched._errors import Error

_OVERLAPS = 1.25  # a speed-up that noise does not explain
_VARIABLES = ("CUDA_DEVICE_MAX_CONNECTIONS", "GPU_MAX_HW_QUEUES", "CLSCHED_LANES", "CLSCHED_MERGE")
_BUILD_FIX = (
    "The driver cannot compile a trivial kernel. Update it (old PoCL builds do not know new processors), and "
    "check PYOPENCL_BUILD_OPTIONS."
)


def main(options: argparse.Namespace) -> int:
    pocl.use_driver(fetch=False)
    report = _examine(options.timeout)
    print(json.dumps(report, indent=2) if options.json else "\n".join(_lines(report)))
    devices = [device for entry in report["platforms"] for device in entry["devices"]]
    if options.save:
        try:
            _save(devices)
        except OSError as error:
            raise Error(f"cannot write {tuning.path()}: {error.strerror}") from error
    return int(any("error" in part for part in (report, *report["platforms"], *devices)))


def _save(devices: list[dict[str, Any]]) -> None:
    """Only what would change something."""
    if lanes := {device["identity"]: device["recommended_lanes"] for device in devices if device.get("is_clear_gain")}:
        tuning.save_lanes(lanes)
        print(f"Saved the lane counts in {tuning.path()}", file=sys.stderr)
    else:
        print("Nothing is saved: no lane count beats the present one by more than the noise.", file=sys.stderr)


def _probe(arguments: list[int], timeout: int) -> list[dict[str, Any]]:
    """What a child found. If it crashed or hung, the last finding says so."""
    command = _child.command("clsched._cli.probes", *arguments)
    try:
        child = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=timeout)
        output, failure = child.stdout, None
        if child.returncode:
            how = f"signal {-child.returncode}" if child.returncode < 0 else f"exit code {child.returncode}"
            failure = f"the probe crashed with {how}. {child.stderr.decode(errors='replace')[-2000:]}".strip()
    except subprocess.TimeoutExpired as expired:
        output, failure = expired.stdout or b"", f"the probe hung: it did not finish in {timeout} s"
    lines = output.decode(errors="replace").split("\n")[:-1]
    findings = [json.loads(line.partition(PREFIX)[2]) for line in lines if PREFIX in line]
    if failure:
        findings.append({"error": failure, "fix": "Update this driver, or allow a slow one more time with --timeout."})
    return findings


def _examine(timeout: int) -> dict[str, Any]:
    report: dict[str, Any] = {
        "format": "clsched-doctor",
        "version": 1,
        "system": platform.platform(),
        "python": platform.python_version(),
        "packages": {name: _version(name) for name in ("clsched", "pyopencl", "libclang")},
        "environment": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
        "platforms": [],
    }
    for finding in _probe([], timeout):
        index = finding.pop("platform", None)
        if index is None:
            report |= finding
        elif "device" in finding:
            for measured in _probe([index, finding.pop("device")], timeout):
                finding |= measured
            if "BUILD" in finding.get("error", ""):
                finding["fix"] = _BUILD_FIX
            report["platforms"][index]["devices"].append(finding)
        elif index < len(report["platforms"]):
            report["platforms"][index] |= finding
        else:
            report["platforms"].append(finding | {"devices": []})
    if not any(entry["devices"] for entry in report["platforms"]):
        report.setdefault("error", "no platform has a device")
        report.setdefault("fix", pocl.NO_DRIVER)
    return report


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield (
        ", ".join(f"{name} {version}" for name, version in report["packages"].items()) + f", Python {report['python']}"
    )
    for entry in report["platforms"]:
        yield f"\n{entry['name']} ({entry['version']})"
        yield from _problem(entry)
        for device in entry["devices"]:
            yield f"\n  {device['name']} ({device['type']})"
            yield from (f"    {label:<20} {value}" for label, value in _facts(device))
            yield from (f"    {line}" for line in _problem(device))
    yield from _problem(report)


def _problem(part: dict[str, Any]) -> Iterator[str]:
    yield from (f"{word}: {part[word]}" for word in ("error", "fix") if word in part)


def _facts(device: dict[str, Any]) -> Iterator[tuple[str, object]]:
    total, largest = (device[name] / 2**30 for name in ("memory_bytes", "largest_allocation_bytes"))
    yield "driver", device["driver"]
    yield "compute units", device["compute_units"]
    yield "memory", f"{total:.1f} GiB, of which {largest:.1f} GiB in one allocation"
    yield "unified memory", "yes" if device["unified_memory"] else "no"
    yield "SVM", device["svm"]
    yield "kernels merge", "by default" if device["merges"] else "only with merge=True"
    yield "out-of-order queue", "supported" if device["out_of_order"] else "not supported"
    if "out_of_order_speedup" in device:
        apart, sharing = device["out_of_order_speedup"], device["out_of_order_speedup_sharing"]
        yield "  kernels overlap", f"{'yes' if apart > _OVERLAPS else 'no'} ({apart:.2f}x one in-order queue)"
        verdict = (
            "still overlap" if sharing > _OVERLAPS else "stops them" if apart > _OVERLAPS else "no overlap to stop"
        )
        yield "  sharing an input", f"{verdict} ({sharing:.2f}x)"
    if "speedup_by_lanes" in device:
        for lanes, speedup in device["speedup_by_lanes"].items():
            low, high = device["speedup_range_by_lanes"][lanes]
            yield f"speed-up, {lanes} lane{'' if lanes == '1' else 's'}", f"{speedup:.1f}x ({low:.1f} to {high:.1f})"
    if "cross_lane_wait_us" in device:
        yield "cross-lane wait", f"{device['cross_lane_wait_us']:.1f} us"
    if rates := device.get("bandwidth_gb_per_s"):
        for kind in ("pageable", "pinned"):
            yield (
                f"{kind} copies",
                f"{rates[f'{kind}_upload']:.1f} GB/s up, {rates[f'{kind}_download']:.1f} GB/s down",
            )
    if "recommended_lanes" in device:
        remark = "" if device["is_clear_gain"] else ", as now: no other count is faster by more than the noise"
        yield "recommended lanes", f"{device['recommended_lanes']}{remark}"
