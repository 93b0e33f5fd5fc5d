# As sh-worker.
$0 == ENVIRON["FAIL_AT"] {
	if (ENVIRON["HOW"] == "kill") system("kill -KILL $PPID")
	if (ENVIRON["HOW"] == "interrupt") system("kill -INT 0")
	if (ENVIRON["HOW"] == "kill-all") system("kill -KILL 0")
	exit 1
}
{ print >>"finished"; fflush("finished") }
