// A TCP proxy: proxy LISTEN TARGET. It ends well at SIGTERM.
package main

import (
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func relay(to, from net.Conn) {
	if _, err := io.Copy(to, from); err != nil {
		log.Print(err)
	}
	_ = to.(*net.TCPConn).CloseWrite()
}

func forward(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		log.Print(err)
		return
	}
	defer server.Close()
	go relay(server, client)
	relay(client, server)
}

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	listener, err := net.Listen("tcp", os.Args[1])
	check(err)
	go func() {
		for {
			client, err := listener.Accept()
			check(err)
			go forward(client, os.Args[2])
		}
	}()
	<-stop
}
