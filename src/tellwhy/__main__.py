from tellwhy.cli import program

raise SystemExit(program())
