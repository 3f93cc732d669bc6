package leveret.peer;

/** Dispatches on the first argument. */
public final class Main {
    private Main() {}

    public static void main(String[] args) {
        // Exit explicitly: the client's threads would keep a failed run alive.
        try {
            System.exit(run(args));
        } catch (Exception e) {
            e.printStackTrace();
            System.exit(1);
        }
    }

    private static int run(String[] args) throws Exception {
        if (args.length == 2 && args[0].equals("bench")) {
            Bench.run(Job.parse(args[1]));
            return 0;
        }
        System.err.println("usage: java -jar peer.jar bench <json>");
        return 2;
    }
}
