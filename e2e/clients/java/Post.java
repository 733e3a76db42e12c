// Posts each line of input to a URL, and prints each status and reply. Usage: java Post.java URL
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

public class Post {
    public static void main(String[] args) throws Exception {
        var client = HttpClient.newHttpClient();
        for (var line : new String(System.in.readAllBytes()).split("\n")) {
            var request = HttpRequest.newBuilder(URI.create(args[0])).POST(HttpRequest.BodyPublishers.ofString(line));
            var reply = client.send(request.build(), HttpResponse.BodyHandlers.ofString());
            System.out.println(reply.statusCode() + " " + reply.body().strip());
        }
    }
}
