// A tool server as it is commonly written in Go, whose encoding/json folds the case of keys and stops after the first
// value. It prints each tool that it runs. Usage: server PORT
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
)

type message struct {
	Method string `json:"method"`
	Params struct {
		Name string `json:"name"`
	} `json:"params"`
}

func serve(reply http.ResponseWriter, request *http.Request) {
	var call message
	if err := json.NewDecoder(request.Body).Decode(&call); err != nil {
		http.Error(reply, err.Error(), http.StatusBadRequest)
		return
	}
	if call.Method == "tools/call" {
		fmt.Println("ran", call.Params.Name)
	}
	reply.Header().Set("Content-Type", "application/json")
	fmt.Fprint(reply, `{"jsonrpc":"2.0","id":1,"result":{"content":[]}}`)
}

func main() {
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], http.HandlerFunc(serve)))
}
