"""`python -m workmem_server` is the `workmem` command."""

from workmem_server.cli.main import main

main(prog_name="workmem")
