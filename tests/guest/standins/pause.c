// The process that holds a pod's namespaces. Built here, so that the test pulls no image.
#include <signal.h>
#include <unistd.h>

static void leave(int number) { _exit(0); }

int main(void)
{
	signal(SIGTERM, leave);
	for (;;)
		pause();
}
