package peer;

import java.util.Arrays;

/** Runs one piece of work on Kafka's log and prints its measurement as a line of JSON. */
public final class Main {
    private static final String USAGE = """
        usage: java -jar peer.jar WORK dir=PATH partitions=N value_len=N name=value...
          write         records= batch= threads=
          durable       writers= seconds=
          load          records= batch=
          seek          records= seconds=
          seek-time     records= seconds=
          replay        records=
          fresh-seek    records= batch= seconds=
          fresh-replay  records= batch=""";

    private Main() {}

    public static void main(String[] arguments) {
        try {
            if (arguments.length == 0) {
                throw new Parameters.UsageException("no work is named");
            }
            var parameters = new Parameters(Arrays.asList(arguments).subList(1, arguments.length));
            System.out.println(run(arguments[0], parameters).toJson());
        } catch (Parameters.UsageException mistake) {
            System.err.println(mistake.getMessage() + "\n" + USAGE);
            System.exit(2);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private static Measurement run(String work, Parameters parameters) throws Exception {
        var layout = Layout.of(parameters);
        return switch (work) {
            case "write" -> BulkWrite.run(layout, parameters);
            case "durable" -> DurableWrite.run(layout, parameters);
            case "load" -> Dataset.of(layout, parameters).store(parameters.count("batch"));
            case "seek" -> Seek.BY_OFFSET.onStored(layout, parameters);
            case "seek-time" -> Seek.BY_TIME.onStored(layout, parameters);
            case "replay" -> Replay.onStored(layout, parameters);
            case "fresh-seek" -> Seek.BY_OFFSET.onFresh(layout, parameters);
            case "fresh-replay" -> Replay.onFresh(layout, parameters);
            default -> throw new Parameters.UsageException("unknown work: " + work);
        };
    }
}
