from raycxr.cli import main

main()
