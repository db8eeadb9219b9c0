# Read after the Makefile of a build with clang, by scripts/fuzz.

llhttp_flags = -isystem /usr/share/include -isystem /usr/share/include/llhttp -DLLHTTP_STRICT_MODE=1
llhttp_objects = $(addprefix fuzz/llhttp_,api.o http.o llhttp.o)
parser_layers = libwire.a libsecrets.a librules.a liblog.a libapi.a libcontent.a libcommon.a

# The oracle is not under test: it gets no sanitizer, only the counters that guide the search.
fuzz/llhttp_%.o: /usr/share/llhttp/%.c
	@mkdir -p fuzz
	$(CC) -w -fPIE -fsanitize-coverage=inline-8bit-counters,pc-table $(llhttp_flags) -c -o $@ $<

fuzz/http1: $(llhttp_objects)

fuzz/decoder: layers = $(CMOCKA_LIBS)
fuzz/folder_records: $(srcdir)/ctl/workspace/folder_records.c
fuzz/host_list: $(srcdir)/ctl/rules/host_list.c

fuzz/log_batch: layers = libio.a liblog.a
fuzz/log_batch: libio.a \
	$(patsubst %,proxy/supervisor/log/%.o,ancestor_cache capture_index capture_store)

fuzz/tls13: layers = libio.a
fuzz/tls13: libio.a

fuzz/agent_profile fuzz/clipboard fuzz/lockfile fuzz/project_file: layers = libctl.a libcerts.a
fuzz/agent_profile fuzz/clipboard fuzz/lockfile fuzz/project_file: libctl.a libcerts.a

fuzz/connection: layers = $(filter-out libsupervisor.a,$(proxy_layers)) libcerts.a \
	-Wl,--wrap=getsockopt,--wrap=clock_steady_ms
fuzz/connection: $(wildcard $(srcdir)/tests/fuzz/rig/*) libcerts.a \
	$(filter-out libsupervisor.a,$(proxy_layers))

fuzz/%: $(srcdir)/tests/fuzz/%.c $(wildcard $(srcdir)/tests/fuzz/*.h) $(parser_layers)
	@mkdir -p fuzz
	$(COMPILE) $(llhttp_flags) -fsanitize=fuzzer -o $@ $(filter %.c %.o,$^) $(layers) \
		$(parser_layers) $(DEPS_LIBS)
