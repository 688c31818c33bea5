from casehard.cli import main

main(prog_name="casehard")
