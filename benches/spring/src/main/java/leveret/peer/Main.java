package leveret.peer;

import java.io.IOException;
import java.io.OutputStream;

/** Runs the job in its argument until stdin closes. The crate leveret-workload has the protocol. */
public final class Main {
    private Main() {}

    public static void main(String[] args) {
        if (args.length != 1) {
            System.err.println("usage: java -jar peer.jar JOB");
            System.exit(2);
        }
        new Thread(Main::exitWithStdin).start();
        try {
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
