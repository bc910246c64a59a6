/* The native half of both the Go and the Java program. */

void install_crash_handler(void);
void start_profiler(int replaces_handler);
int has_samples(void);
/* Leaves the profile in profile.folded. */
void stop_profiler(void);
long native_work(long seed);
void native_crash(void);
