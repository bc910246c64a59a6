import java.util.List;
import java.util.stream.LongStream;

/**
 * Does what the JVM does by means of faults: null checks, safepoints and stack overflows. The
 * arguments say what else it does: "install", "profile" and "crash".
 */
public class Host {
    static native void install();
    static native void startProfiler();
    static native boolean hasSamples();
    static native void stopProfiler();
    static native long work(long seed);
    static native void crash();

    long value = 3;

    static long read(Host host) {
        try {
            return host.value;
        } catch (NullPointerException expected) {
            return 7;
        }
    }

    static long recurse(long depth) {
        return recurse(depth + 1) + 1;
    }

    static long task(long seed) {
        long sum = work(seed);
        Host host = new Host();
        // Null is rare, so that compiled code leaves the check to a fault.
        for (long turn = 1; turn <= 2_000_000; turn++) {
            sum = sum * 31 + read(turn % 500_000 == 0 ? null : host);
        }
        try {
            recurse(0);
        } catch (StackOverflowError expected) {
            sum++;
        }
        // It stops the other threads at safepoints.
        System.gc();
        return sum;
    }

    static long compute() {
        return task(0) + LongStream.range(1, 24).parallel().map(Host::task).sum();
    }

    public static void main(String[] arguments) {
        List<String> words = List.of(arguments);
        System.loadLibrary("host");
        if (words.contains("install")) install();
        if (words.contains("profile")) startProfiler();
        long sum = compute();
        while (words.contains("profile") && !hasSamples()) {
            if (compute() != sum) throw new AssertionError("the result has changed");
        }
        System.out.println("result " + sum);
        if (words.contains("crash")) crash();
        if (words.contains("profile")) stopProfiler();
    }
}
