"""Non-zero exit codes."""

EXIT_PARTIAL_FAILURE = 1  # some images could not be processed
EXIT_USAGE_ERROR = 2
EXIT_FAIL_ON = 3  # a verdict matched --fail-on
