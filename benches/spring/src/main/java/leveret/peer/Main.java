package leveret.peer;

import java.io.IOException;
import java.io.OutputStream;

/**
 * Runs a benchmark job until stdin closes, or one of the subcommands of {@link Interop}. The crate
 * leveret-workload has the protocol for jobs.
 */
public final class Main {
    private Main() {}

    public static void main(String[] args) {
        if (args.length != 1 && args.length != 3 && args.length != 4) {
            System.err.println("usage: java -jar peer.jar JOB | send|request|listen URL QUEUE | stream URL PORT NAME");
            System.exit(2);
        }
        try {
            if (args.length == 3) {
                Interop.run(args[0], args[1], args[2]);
                System.exit(0);
            }
            if (args.length == 4) {
                Streams.send(args[1], Integer.parseInt(args[2]), args[3]);
                System.exit(0);
            }
            new Thread(Main::exitWithStdin).start();
            int streamPort = Streams.port(args[0]);
            if (streamPort != 0) {
                Streams.bench(Job.parse(args[0]), streamPort);
            } else {
                Bench.start(Job.parse(args[0]));
            }
        } catch (Exception e) {
            e.printStackTrace();
            System.exit(1);
        }
    }

    private static void exitWithStdin() {
        try {
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (IOException e) {
            e.printStackTrace();
        }
        System.exit(0);
    }
}
