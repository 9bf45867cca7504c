import java.io.IOException;
import java.net.NetworkInterface;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardWatchEventKinds;
import java.nio.file.WatchEvent;
import java.nio.file.WatchService;

/** Watches a folder, and looks at a network interface. */
public final class Surroundings {
    private Surroundings() {}

    public static void main(String[] arguments) throws IOException, InterruptedException {
        Path folder = Files.createTempDirectory("watched");
        try (WatchService watcher = folder.getFileSystem().newWatchService()) {
            folder.register(watcher, StandardWatchEventKinds.ENTRY_CREATE);
            Files.delete(Files.createFile(folder.resolve("news")));
            for (WatchEvent<?> event : watcher.take().pollEvents()) {
                System.out.println(event.kind() + " " + event.context());
            }
        }
        Files.delete(folder);
        NetworkInterface loopback = NetworkInterface.getByName("lo");
        System.out.println(loopback.getInterfaceAddresses() + ", MTU " + loopback.getMTU());
    }
}
