from graphsage.cli import main

main()
