from xdcf.cli import main

main()
