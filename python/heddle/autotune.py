"""The autotuner's mode, policy, reports and files."""

from heddle._core._autotune import (
    Mode,
    Policy,
    Report,
    Trial,
    Verdict,
    clear,
    load,
    mode,
    policy,
    reports,
    reset,
    save,
    set_mode,
    set_policy,
)

__all__ = [
    "Mode",
    "Policy",
    "Report",
    "Trial",
    "Verdict",
    "clear",
    "load",
    "mode",
    "policy",
    "reports",
    "reset",
    "save",
    "set_mode",
    "set_policy",
]
