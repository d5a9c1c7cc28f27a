# SPDX-License-Identifier: MIT OR Apache-2.0

# A release build has no debug information.
%global debug_package %{nil}
%global system_dir %{_prefix}/lib
%global build_modules %{_libexecdir}/peermem/build-modules
%global about %{expand:
peermem lets an RDMA NIC read and write the memory of devices and drivers, and
can take that access back.}

Name:           peermem
Version:        0.2.0
Release:        1%{?dist}
Summary:        RDMA into PCIe BARs, CMA and driver memory, with revocation
License:        MIT OR Apache-2.0
# `make dist` makes this archive.
Source0:        peermem-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  cargo >= 1.85
BuildRequires:  clang-devel
BuildRequires:  cmake
BuildRequires:  gcc
BuildRequires:  gcc-c++
BuildRequires:  make
BuildRequires:  patch
BuildRequires:  systemd-rpm-macros
Requires:       libpeermem1%{?_isa} = %{version}-%{release}
Recommends:     peermem-dkms
Conflicts:      peermem-dkms < %{version}

%description %{about}

This package holds the peermem command and the library that it loads into
unmodified programs. It needs the module in the running kernel, which in a
container is the host's.

%package dkms
Summary:        The peermem kernel module
License:        GPL-2.0-only AND (MIT OR Apache-2.0) AND BSD-3-Clause
Requires:       clang-libs
Requires:       dkms
Requires:       patch
Requires:       rust >= 1.85
Requires:       rust-src
Requires(pre):  shadow-utils
Requires(preun): dkms

%description dkms %{about}

This package holds the source of the module, and a private bindgen. It builds
the module for each kernel whose headers are installed, and loads it at boot.

%package -n libpeermem1
Summary:        The C library of peermem
# The library opens this one when it runs, so RPM cannot see that it needs it.
Requires:       libibverbs.so.1()(64bit)

%description -n libpeermem1 %{about}

This package holds the shared library. It needs the module in the running
kernel, which in a container is the host's.

%package -n libpeermem-devel
Summary:        Development files for the C library of peermem
Requires:       libpeermem1%{?_isa} = %{version}-%{release}
Requires:       pkgconfig(libibverbs)

%description -n libpeermem-devel %{about}

This package holds the headers of the C library and of the module.

%package rdma
Summary:        RDMA core and soft-RoCE with the peer-memory ABI
License:        GPL-2.0-only AND (MIT OR Apache-2.0)
BuildArch:      noarch
Requires:       peermem-dkms = %{version}-%{release}
Requires:       tar
Requires:       xz
Requires(preun): dkms

%description rdma
This package replaces two modules of a mainline kernel, through DKMS, so that
soft-RoCE can register memory through peermem. It needs the source of each
kernel. If the administrator asks for it, it replaces mlx5_ib too, with a
driver that has never met real firmware. Do not install it with OFED.

%prep
%autosetup

%build
%make_build programs

%install
make install DESTDIR=%{buildroot} PREFIX=%{_prefix} LIBDIR=%{_libdir}
DESTDIR=%{buildroot} PREFIX=%{_prefix} packaging/install . rdma
chmod 755 %{buildroot}%{_libdir}/libpeermem*.so*
strip --strip-unneeded %{buildroot}%{_bindir}/peermem %{buildroot}%{_libdir}/libpeermem*.so* \
    %{buildroot}%{_libexecdir}/peermem/bindgen
mv %{buildroot}%{_datadir}/zsh/vendor-completions %{buildroot}%{_datadir}/zsh/site-functions
# The file trigger below stands in for Debian's hooks, and the sample goes with the manual.
rm -r %{buildroot}%{_sysconfdir}/kernel %{buildroot}%{_datadir}/doc/peermem

%check
# The test suite boots virtual machines.
%{buildroot}%{_bindir}/peermem --version | grep -F %{version}

%post -n libpeermem1 -p /sbin/ldconfig

%postun -n libpeermem1 -p /sbin/ldconfig

%if %{defined systemd_preun}
%preun
%systemd_preun peermem-regions.service
%endif

%pre dkms
getent group rdma >/dev/null || groupadd --system rdma

%posttrans dkms
# In an upgrade the old package's removal comes after the new one's installation, so we build last.
%{build_modules}

%transfiletriggerin dkms -- /usr/src/kernels /lib/modules /usr/lib/modules
cat >/dev/null
%{build_modules}

%preun dkms
[ -z "$(dkms status peermem/%{version})" ] || dkms remove peermem/%{version} --all || :

%postun dkms
rm -rf %{_localstatedir}/cache/peermem
[ "$1" -ne 0 ] || rm -rf %{_localstatedir}/lib/peermem-dkms

%posttrans rdma
[ -n "$(dkms status peermem-rdma/%{version})" ] || dkms add peermem-rdma/%{version}
%{build_modules}

%preun rdma
[ -z "$(dkms status peermem-rdma/%{version})" ] || dkms remove peermem-rdma/%{version} --all || :

%postun rdma
[ "$1" -ne 0 ] || rm -rf %{_localstatedir}/lib/peermem-rdma

%files
%doc CHANGELOG.md README.md docs userlib/cli/regions.toml
%{_bindir}/peermem
%{_libdir}/libpeermem-preload.so
%{system_dir}/peermem/
%{system_dir}/systemd/system/peermem-*.service
%{system_dir}/udev/rules.d/60-peermem-recover.rules
%{_datadir}/bash-completion/
%{_datadir}/fish/
%{_datadir}/zsh/
%{_mandir}/man8/peermem*.8*
%exclude %{_mandir}/man8/peermem-prepare-kernel.8*

%files dkms
%license LICENSE.md LICENSES
%{_usrsrc}/peermem-%{version}/
%{_libexecdir}/peermem/
%{_prefix}/sbin/peermem-prepare-kernel
%{_mandir}/man8/peermem-prepare-kernel.8*
%{system_dir}/modprobe.d/60-peermem.conf
%{system_dir}/modules-load.d/peermem.conf
%{system_dir}/udev/rules.d/60-peermem.rules

%files -n libpeermem1
%license LICENSES/Apache-2.0.txt LICENSES/MIT.txt
%{_libdir}/libpeermem.so.1

%files -n libpeermem-devel
%doc userlib/examples/bar_window.c userlib/examples/loopback.h
%{_includedir}/peermem.h
%{_includedir}/linux/peermem.h
%{_libdir}/libpeermem.so
%{_libdir}/pkgconfig/peermem.pc

%files rdma
%doc docs/architecture.md
%{_usrsrc}/peermem-rdma-%{version}/

%changelog
* Fri Jan 01 2027 The peermem project <peermem@example.org> - 0.2.0-1
- Make the defaults safe; CHANGELOG.md has the upgrade steps.

* Sat Dec 26 2026 The peermem project <peermem@example.org> - 0.1.1-1
- Package peermem for RHEL and AlmaLinux.
