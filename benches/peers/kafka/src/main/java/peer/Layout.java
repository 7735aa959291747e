package peer;

import java.nio.file.Path;

/** Where the logs are, how many there are, and what their records hold. */
record Layout(Path directory, int partitions, Payload payload) {
    static Layout of(Parameters parameters) {
        return new Layout(
            Path.of(parameters.text("dir")),
            parameters.count("partitions"),
            new Payload(parameters.count("value_len")));
    }

    Layout inSubdirectory(String name) {
        return new Layout(directory.resolve(name), partitions, payload);
    }
}
