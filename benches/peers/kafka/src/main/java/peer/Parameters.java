package peer;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;

/** The {@code name=value} arguments. Those that a piece of work has no use for are ignored. */
final class Parameters {
    static final class UsageException extends RuntimeException {
        private static final long serialVersionUID = 1;

        UsageException(String message) {
            super(message);
        }
    }

    private final Map<String, String> values = new HashMap<>();

    Parameters(List<String> arguments) {
        for (String argument : arguments) {
            String[] parts = argument.split("=", 2);
            if (parts.length != 2) {
                throw new UsageException("expected name=value, got " + argument);
            }
            values.put(parts[0], parts[1]);
        }
    }

    String text(String name) {
        String value = values.get(name);
        if (value == null || value.isEmpty()) {
            throw new UsageException(name + "= is missing");
        }
        return value;
    }

    int count(String name) {
        return positive(name, Integer::valueOf);
    }

    long records() {
        return positive("records", Long::valueOf);
    }

    Duration duration() {
        return Duration.ofNanos(Math.round(positive("seconds", Double::valueOf) * 1e9));
    }

    private <T extends Number> T positive(String name, Function<String, T> parse) {
        T number;
        try {
            number = parse.apply(text(name));
        } catch (NumberFormatException malformed) {
            throw new UsageException(name + "= cannot be " + text(name));
        }
        if (number.doubleValue() > 0) {
            return number;
        }
        throw new UsageException(name + "= must be above zero");
    }
}
