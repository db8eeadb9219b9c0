# What `make install` adds to the programs and their data, and what `make dist` adds to the sources.
# Each of these folders can be set on make's command line.
bashcompletiondir = $(datadir)/bash-completion/completions
fishcompletiondir = $(datadir)/fish/vendor_completions.d
zshcompletiondir = $(datadir)/zsh/site-functions
systemdunitdir = $(prefix)/lib/systemd/system
sysusersdir = $(prefix)/lib/sysusers.d

# The file that nftables.service loads, if all that its commands do is to load it; else empty.
nftables_conf = $$(sed -n 's|^ExecReload=[a-z/]*/nft -f \([^ ]*\)$$|\1|p' \
	/lib/systemd/system/nftables.service 2>/dev/null)

# Not /etc/apparmor.d: AppArmor 3 cannot read the profile, and its service would fail.
apparmordir = $(pkgdatadir)/apparmor
schemadir = $(pkgdatadir)/schemas

apparmor_DATA = contrib/apparmor/egressctl
schema_DATA = contrib/schemas/log.schema.json contrib/schemas/policy.schema.json \
	contrib/schemas/project.schema.json contrib/schemas/agent.schema.json
man_MANS = contrib/man/egressd.8 contrib/man/egress-policy.5 generated/egressctl.1
bashcompletion_DATA = generated/egressctl
fishcompletion_DATA = generated/egressctl.fish
zshcompletion_DATA = generated/_egressctl

# A cross build sets this to a copy that runs on the building machine.
EGRESSCTL = ./egressctl$(EXEEXT)
generate = $(AM_V_GEN)$(MKDIR_P) generated && >$@.new $(EGRESSCTL)

generated/egressctl.1: egressctl$(EXEEXT)
	$(generate) help --man && mv $@.new $@
generated/egressctl: egressctl$(EXEEXT)
	$(generate) completion bash && mv $@.new $@
generated/egressctl.fish: egressctl$(EXEEXT)
	$(generate) completion fish && mv $@.new $@
generated/_egressctl: egressctl$(EXEEXT)
	$(generate) completion zsh && mv $@.new $@

clean-local:
	rm -rf generated

units = egressd.service egress-firewall@.service
restore_unit = egress-firewall-restore.service
wantsdir = $(systemdunitdir)/sysinit.target.wants
dropindir = $(systemdunitdir)/nftables.service.d
# The manual keeps the layout of the source, so that its links hold.
list_manual = cd $(srcdir) && find *.md docs contrib/compose contrib/kubernetes contrib/schemas -type f

# The units are filled in here, since the prefix may differ from the build's.
install-data-hook:
	$(MKDIR_P) "$(DESTDIR)$(systemdunitdir)" "$(DESTDIR)$(sysusersdir)"
	for unit in $(units); do \
		sed 's|[@]bindir@|$(bindir)|' "$(srcdir)/contrib/systemd/$$unit.in" \
			>"$(DESTDIR)$(systemdunitdir)/$$unit" && \
		chmod 644 "$(DESTDIR)$(systemdunitdir)/$$unit" || exit; \
	done
	$(INSTALL_DATA) -D $(srcdir)/contrib/systemd/nftables.conf "$(DESTDIR)$(dropindir)/egressd.conf"
	conf="$(nftables_conf)" dropin="$(DESTDIR)$(dropindir)/egressd-atomic.conf"; test -z "$$conf" || { \
		sed "s|[@]nftables_conf@|$$conf|" $(srcdir)/contrib/systemd/nftables-atomic.conf.in \
			>"$$dropin" && chmod 644 "$$dropin"; }
	$(INSTALL_DATA) $(srcdir)/contrib/systemd/$(restore_unit) "$(DESTDIR)$(systemdunitdir)"
	$(MKDIR_P) "$(DESTDIR)$(wantsdir)"
	ln -sf ../$(restore_unit) "$(DESTDIR)$(wantsdir)"
	$(INSTALL_DATA) $(srcdir)/contrib/systemd/sysusers.conf "$(DESTDIR)$(sysusersdir)/egressd.conf"
	($(list_manual)) | while read -r file; do \
		$(INSTALL_DATA) -D "$(srcdir)/$$file" "$(DESTDIR)$(docdir)/$$file" || exit; \
	done

uninstall-hook:
	for unit in $(units) $(restore_unit); do rm -f "$(DESTDIR)$(systemdunitdir)/$$unit"; done
	rm -f "$(DESTDIR)$(wantsdir)/$(restore_unit)" "$(DESTDIR)$(dropindir)/egressd-atomic.conf"
	rm -f "$(DESTDIR)$(dropindir)/egressd.conf" "$(DESTDIR)$(sysusersdir)/egressd.conf"
	($(list_manual)) | while read -r file; do rm -f "$(DESTDIR)$(docdir)/$$file"; done
	for folder in "$(DESTDIR)$(docdir)" "$(DESTDIR)$(pkgdatadir)" "$(DESTDIR)$(dropindir)" \
		"$(DESTDIR)$(pkglibexecdir)"; do \
		test ! -d "$$folder" || find "$$folder" -depth -type d -empty -delete; \
	done

EXTRA_DIST += .dockerignore Dockerfile

dist-hook:
	chmod -R u+w $(distdir)
	find $(distdir) -name __pycache__ -prune -exec rm -r {} +
