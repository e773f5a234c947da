# Builds ../efa.ko for the kernel release $1, in a directory where its source and headers are unpacked.
mkdir efa
source=$(basename usr/src/linux-source-*.tar.xz .tar.xz)
tar -xf "usr/src/$source.tar.xz" -C efa --strip-components=5 "$source/drivers/infiniband/hw/efa"
headers=$PWD/usr/src/linux-headers-$1
# The headers expect to be installed.
sed -i "s#include /usr/src#include $PWD/usr/src#" "$headers/Makefile"
MAKEFLAGS= make -s -j2 -C "$headers" M="$PWD/efa" CONFIG_INFINIBAND_EFA=m CONFIG_DEBUG_INFO_BTF_MODULES= KCFLAGS=-g0 modules
mv efa/efa.ko ..
