"""What differs between the systems that Python runs on."""

import sys

HAS_THREADS = sys.platform != "emscripten"
