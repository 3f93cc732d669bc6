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
        if (args.length != 1 && args.length != 3) {
            System.err.println("usage: java -jar peer.jar JOB | send|request|listen URL QUEUE");
            System.exit(2);
        }
        try {
            if (args.length == 3) {
                Interop.run(args[0], args[1], args[2]);
                System.exit(0);
            }
            new Thread(Main::exitWithStdin).start();
            Bench.start(Job.parse(args[0]));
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
