"""`clsched doctor`: what each device is, what it really overlaps, how many lanes suit it, and whether it may merge."""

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

from clsched._cli import pocl
from clsched._cli.probes import PREFIX
from clsched._driver import tuning
from clsched._errors import Error

_OVERLAPS = 1.25  # a speed-up that noise does not explain
_ENOUGH_KERNELS = 20  # with the same bits, to switch merging on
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
    has_differed = any(device.get("merging", {}).get("different") for device in devices)
    return int(has_differed or any("error" in part for part in (report, *report["platforms"], *devices)))


def _save(devices: list[dict[str, Any]]) -> None:
    """Only what would change something."""
    news = []
    if lanes := {device["identity"]: device["recommended_lanes"] for device in devices if device.get("is_clear_gain")}:
        tuning.save_lanes(lanes)
        news.append(f"Saved the lane counts in {tuning.path()}")
    for device in devices:
        if (verdict := _new_verdict(device)) is not None:
            tuning.save_merging(device["identity"], device["driver"], verdict)
            news.append(f"Switched merging {'on' if verdict else 'off'} for {device['name']} in {tuning.path()}")
    nothing = "Nothing is saved: no lane count beats the present one by more than the noise."
    print("\n".join(news) or nothing, file=sys.stderr)


def _new_verdict(device: dict[str, Any]) -> bool | None:
    """Whether merging keeps the bits, if the comparison says otherwise than the present setting."""
    found = device.get("merging")
    if not found or not (found["same"] >= _ENOUGH_KERNELS or found["different"]):
        return None
    return None if device["merges"] == (not found["different"]) else not found["different"]


def _probe(arguments: list[int], timeout: int) -> list[dict[str, Any]]:
    """What a child found. If it crashed or hung, the last finding says so."""
    command = [sys.executable, "-m", "clsched._cli.probes", *map(str, arguments)]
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
            address = [index, finding.pop("device")]
            for arguments in (address, [*address, timeout // 2]):  # the second compares merging for so many seconds
                for measured in () if "error" in finding else _probe(arguments, timeout):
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
    if found := device.get("merging"):
        bits = f"{found['different']} DIFFER" if found["different"] else "all give the same bits"
        count = found["same"] + found["different"]
        yield "merged and single", f"{count} generated kernels; {bits}" if count else "no generated kernel merged"
        setting, other = ("on", "off") if device["merges"] else ("off", "on")
        if _new_verdict(device) is not None:
            setting += f"; --save switches it {other}"
        elif not (device["merges"] or found["different"]):
            setting += f"; {_ENOUGH_KERNELS} kernels must agree, for which a longer --timeout may give time"
        yield "merging of kernels", setting
