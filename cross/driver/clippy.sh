#!/bin/sh
# A RUSTC_WRAPPER that lints the driver alone, so that its dependencies need no second build.
if [ "${CARGO_CRATE_NAME:-}" = winmad ]; then
    exec clippy-driver "$@" -D warnings
fi
exec "$@"
