import java.util.stream.IntStream;

/** Threads that allocate, under the JIT and the collector, which both rely on page faults. */
public final class Trees {
    private record Tree(Tree left, Tree right) {
        static Tree build(int depth) {
            return depth == 0 ? new Tree(null, null) : new Tree(build(depth - 1), build(depth - 1));
        }

        int count() {
            return left == null ? 1 : 1 + left.count() + right.count();
        }
    }

    private static int descend(int depth) {
        return descend(depth + 1) + 1;
    }

    public static void main(String[] arguments) {
        int nodes = IntStream.range(0, 160).parallel().map(round -> Tree.build(15).count()).sum();
        System.out.println("nodes: " + nodes);
        try {
            descend(0);
        } catch (StackOverflowError error) {
            System.out.println("a stack overflow was caught");
        }
    }
}
