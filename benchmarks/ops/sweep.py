"""Processes compile and check their cases at once, and then take turns to time them."""

import multiprocessing
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch

import ingle
from benchmarks.ops.cases import Place, Steps, UnsupportedCaseError, cases

_ROUNDS = 3
_WARM_UPS = 3
_WAITS_IN_A_ROUND = 20
_SLOW = 8
"""A call that takes this many rounds' time gets no rounds."""
_LONG_SECONDS = 2
"""A call that takes this long isn't even warmed up again."""
_REST = 0.02
"""Seconds before Ingle's turn on a CPU. PyTorch's threads spin for 12 ms after its last op."""
_PROCESS = {}


def _seconds(step, wait, count):
    start = time.perf_counter()
    for _ in range(count):
        results = step()
    wait()
    del results
    return (time.perf_counter() - start) / count


def _count(step, wait, round_seconds):
    """How many calls fill a round. It is long beside a wait, which takes a millisecond on wgpu."""
    _seconds(step, wait, _WARM_UPS)
    idle = _seconds(list, wait, 1)
    each = max(_seconds(step, wait, 3) - idle / 3, idle / 8)
    return max(round(max(round_seconds, _WAITS_IN_A_ROUND * idle) / each), 1)


def _take_over(step, wait, rest):
    """The time of a first call, which wakes the contender's threads once the other's sleep."""
    time.sleep(rest)
    return _seconds(step, wait, 1)


def _medians(contenders, round_seconds, rests):
    counts, times = {}, {}
    for name, (step, wait) in contenders.items():
        once = _take_over(step, wait, rests[name])
        if once < _LONG_SECONDS:
            once = _seconds(step, wait, 1)
        if _SLOW * round_seconds < once < _LONG_SECONDS:  # It may only have been a stall.
            once = min(once, _seconds(step, wait, 1))
        if once > _SLOW * round_seconds:
            times[name] = [once]
        else:
            counts[name], times[name] = _count(step, wait, round_seconds), []
    for _ in range(_ROUNDS):
        for name, count in counts.items():
            _take_over(*contenders[name], rests[name])
            times[name].append(_seconds(*contenders[name], count))
    return {name: statistics.median(each) for name, each in times.items()}


def _contenders(steps, place):
    def launched():
        results = steps.ours()
        place.device.flush()
        return results

    return {"ingle": (launched, place.device.sync), "torch": (steps.theirs, place.wait_for_torch)}


def _start(options):
    warnings.simplefilter("ignore")
    torch.backends.cudnn.allow_tf32 = False
    device = ingle.Device(options.device) if options.device else ingle.Device.default()
    _PROCESS.update(place=Place(device), cases=cases(options.names, options.size), options=options)


def _release(place):
    place.operand.cache_clear()
    place.device.memory_cleanup()
    torch.cuda.empty_cache()


def _described(error):
    return f"{type(error).__name__}: {error}"[:300]


def _prepare(numbers):
    """The error of each case that fails, or `None` if it doesn't apply to the device."""
    place, failures = _PROCESS["place"], {}
    for number in numbers:
        try:
            steps = Steps(_PROCESS["cases"][number], place)
            steps.check()
            _seconds(*_contenders(steps, place)["ingle"], 1)
        except UnsupportedCaseError:
            failures[number] = None
        except Exception as error:
            failures[number] = _described(error)
    _release(place)
    return failures


def _measure(case, place, options):
    steps = Steps(case, place)
    nbytes, flops, is_half = steps.work()
    place.wait_for_torch()
    rests = {"ingle": _REST if place.torch == "cpu" else 0, "torch": 0}
    found = _medians(_contenders(steps, place), options.round_seconds, rests)
    if options.profile:
        kernels = place.device.profile(steps.ours, flush=True)[1].kernels
        found["kernels"] = [(each.name, each.duration) for each in kernels]
    return found | {"bytes": nbytes, "flops": flops, "is_half": is_half}


def _time(numbers):
    place, found, errors = _PROCESS["place"], {}, {}
    # The first case is timed twice, since the device has been idle.
    for case in map(_PROCESS["cases"].__getitem__, [*numbers[:1], *numbers]):
        try:
            found[str(case)] = _measure(case, place, _PROCESS["options"])
        except Exception as error:
            errors[str(case)] = _described(error)
    _release(place)
    return found, errors


def _limits():
    """The hardware's name, and PyTorch's rates for a copy and for matrix products."""
    place = _PROCESS["place"]

    def best(step):
        return min(_seconds(step, place.wait_for_torch, 2) for _ in range(4))

    is_gpu = place.torch == "cuda"
    source, target = torch.rand((2, 1 << (27 if is_gpu else 24)), device=place.torch)
    side = 4096 if is_gpu else 512
    matrix = source[: side**2].reshape(side, side)
    half = matrix.half() if is_gpu else matrix
    return {
        "hardware": f"{place.device} on {place.device.hardware().name}",
        "torch": torch.__version__,
        "bytes_per_second": 2 * source.nbytes / best(lambda: target.copy_(source)),
        "flops_per_second": 2 * side**3 / best(lambda: matrix @ matrix),
        "half_flops_per_second": 2 * side**3 / best(lambda: half @ half),
    }


def _shares(found, jobs):
    """A timing's two shapes go to two processes, or the second would get a plan for any size."""
    groups = list(dict.fromkeys((case.timing.name, case.shapes) for case in found))
    shares = [[] for _ in range(min(jobs, len(groups)))]
    for number, case in enumerate(found):
        shares[groups.index((case.timing.name, case.shapes)) % len(shares)].append(number)
    # Neighbours of one shape can share operands.
    return [sorted(share, key=lambda number: found[number].shapes.is_large) for share in shares]


def sweep(options):
    """Yields the run so far after each process's turn, so that a sweep cut short isn't lost."""
    found = cases(options.names, options.size)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    shares = _shares(found, options.jobs)
    workers = [ProcessPoolExecutor(1, context, _start, (options,)) for _ in shares]
    started = time.perf_counter()
    prepared = [each.submit(_prepare, share) for each, share in zip(workers, shares, strict=True)]
    failures = {number: why for each in prepared for number, why in each.result().items()}
    compiled = time.perf_counter()
    run = workers[0].submit(_limits).result() | {"results": {}}
    run["errors"] = {str(found[number]): why for number, why in failures.items() if why}
    for worker, share in zip(workers, shares, strict=True):
        numbers = [number for number in share if number not in failures]
        results, errors = worker.submit(_time, numbers).result()
        run["results"] |= results
        run["errors"] |= errors
        run["seconds"] = {"compiling": compiled - started, "timing": time.perf_counter() - compiled}
        yield run
    for worker in workers:
        worker.shutdown(wait=False)
