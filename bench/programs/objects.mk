# Compiles some of the tests' programs, and prints a hash of the objects.
SOURCES := $(addprefix programs/,check.c files.c fork.c hogs.c hostile.c ipc.c mmap.c proc.c \
  random_calls.c random_files.c signals.c sockets.c threads.c wild_calls.c)
FOLDER := $(shell mktemp --directory)

hash: $(SOURCES:programs/%.c=$(FOLDER)/%.o)
	cat $^ | sha256sum
	rm --recursive $(FOLDER)

$(FOLDER)/%.o: programs/%.c
	$(CC) -D_GNU_SOURCE -O2 -w -c -o $@ $<
