// Posts each line of input to a URL, and prints each status and reply. Usage: post URL
package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"strings"
)

func main() {
	// Go's own reading of HTTPS_PROXY leaves out localhost, where the test servers are.
	http.DefaultTransport.(*http.Transport).Proxy = func(*http.Request) (*url.URL, error) {
		return url.Parse(os.Getenv("HTTPS_PROXY"))
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		reply, err := http.Post(os.Args[1], "text/plain", strings.NewReader(lines.Text()))
		if err != nil {
			log.Fatal(err)
		}
		body, err := io.ReadAll(reply.Body)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(reply.StatusCode, strings.TrimSpace(string(body)))
	}
}
