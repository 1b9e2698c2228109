"""Public names."""

__all__: list[str] = []
LAZY: dict[str, str] = {
    "CaptureError": "ingle.backends.capture:CaptureError",
    "CaptureScope": "ingle.backends.capture:CaptureScope",
    "CapturedGraph": "ingle.backends.capture:CapturedGraph",
    "remote": "ingle.remote",
}
