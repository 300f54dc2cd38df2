from aircask._cli import main

main(prog_name="aircask")
