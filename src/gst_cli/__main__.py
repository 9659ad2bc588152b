from gst_cli.cli import main

main()
