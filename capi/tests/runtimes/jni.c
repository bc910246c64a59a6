/* The native methods of Host.java. */

#include "native.h"
#include <jni.h>

JNIEXPORT void Java_Host_install(JNIEnv *env, jclass host) { install_crash_handler(); }
JNIEXPORT void Java_Host_startProfiler(JNIEnv *env, jclass host) { start_profiler(0); }
JNIEXPORT jboolean Java_Host_hasSamples(JNIEnv *env, jclass host) { return has_samples(); }
JNIEXPORT void Java_Host_stopProfiler(JNIEnv *env, jclass host) { stop_profiler(); }
JNIEXPORT jlong Java_Host_work(JNIEnv *env, jclass host, jlong seed) { return native_work(seed); }
JNIEXPORT void Java_Host_crash(JNIEnv *env, jclass host) { native_crash(); }
