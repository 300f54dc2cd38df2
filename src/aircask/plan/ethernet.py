"""Choose the interfaces that carry TCP between nodes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Interface, IPv4Network
from itertools import chain

from aircask.base.errors import AircaskError, InputError
from aircask.formats.fabric import matches
from aircask.host.network import Interface, NodeNetwork, Nodes

# These lead to containers, virtual machines, tunnels or the node's own service processor.
_LOCAL_NAMES = (
    *("docker*", "br-*", "virbr*", "lxcbr*", "lxdbr*", "podman*", "cni*", "flannel*", "cali*"),
    *("tun*", "tailscale*", "idrac*", "usb*", "enp*u[0-9]*"),
)

ByNode = dict[str, list[Interface]]


def _address(interface: Interface) -> IPv4Interface:
    return IPv4Interface(interface.addresses[0])


def _subnet(word: str) -> IPv4Network | None:
    try:
        return IPv4Network(word, strict=False)
    except ValueError:
        return None


def named_interfaces(node: NodeNetwork, words: Iterable[str]) -> list[Interface]:
    """The working interfaces that `words` give, by name or by subnet, in that order."""
    found = {}
    for word in words:
        subnet = _subnet(word)
        for interface in node.working:
            if interface.name == word or (subnet and _address(interface).ip in subnet):
                found[interface.name] = interface
    return list(found.values())


def choose_interfaces(
    nodes: Nodes, named: Sequence[str], excluded: Sequence[str], mode: str = "single"
) -> ByNode:
    """For each node one interface, or for `split` and `stripe` the several that are equals."""
    ranked = _as_named(nodes, named) if named else _best_first(nodes, excluded)
    if mode == "single":
        if len(named) > 1 and all(len(interfaces) > 1 for interfaces in ranked.values()):
            raise InputError(
                f"{len(named)} interfaces are named, and the Ethernet mode single uses one",
                "Name one, or choose the mode split or stripe.",
            )
        return {name: interfaces[:1] for name, interfaces in ranked.items()}
    for name, interfaces in ranked.items():
        best = interfaces[0]
        ranked[name] = [each for each in interfaces if named or each.speed == best.speed]
        if len(ranked[name]) < 2:
            raise AircaskError(
                f"the Ethernet mode {mode} needs two interfaces of one speed, "
                f"and {name} has only {best.name}",
                "Name two interfaces, or use the mode single.",
            )
    return ranked


def _as_named(nodes: Nodes, named: Sequence[str]) -> ByNode:
    for name, node in nodes.items():
        for word in named:
            if not named_interfaces(node, [word]):
                working = ", ".join(f"{each.name} ({_address(each)})" for each in node.working)
                raise InputError(
                    f"{name} has no interface {word!r} that is up and has an IPv4 address",
                    f"It has {working or 'none'}.",
                )
    return {name: named_interfaces(node, named) for name, node in nodes.items()}


def _best_first(nodes: Nodes, excluded: Sequence[str]) -> ByNode:
    addresses = ({each.addresses[0] for each in node.working} for node in nodes.values())
    holders = Counter(chain.from_iterable(addresses))

    def leads_out(interface: Interface) -> bool:
        address = _address(interface)
        local = address.is_loopback or address.is_link_local
        # An address that two nodes both have belongs to a network inside each of them.
        repeated = holders[interface.addresses[0]] > 1
        return not (local or repeated or matches(interface.name, _LOCAL_NAMES))

    usable = {}
    for name, node in nodes.items():
        unwanted = named_interfaces(node, excluded)
        usable[name] = [each for each in node.working if leads_out(each) and each not in unwanted]
        if not usable[name] and len(nodes) == 1:
            usable[name] = named_interfaces(node, ["127.0.0.0/8"])
        if not usable[name]:
            seen = ", ".join(interface.name for interface in node.interfaces) or "none"
            raise AircaskError(
                f"{name} has no interface that is up, has an IPv4 address of its own and leads "
                f"to other nodes (it has {seen})",
                "Name the interface to use, or ask the administrator.",
            )
    return _by_shared_subnet(usable) or {
        name: sorted(interfaces, key=lambda each: (not each.default_route, -(each.speed or 0)))
        for name, interfaces in usable.items()
    }


def _by_shared_subnet(usable: ByNode) -> ByNode:
    """Subnets that every node is on, the fastest first; empty in a routed network."""
    members: dict[IPv4Network, ByNode] = defaultdict(lambda: defaultdict(list))
    for name, interfaces in usable.items():
        for interface in interfaces:
            members[_address(interface).network][name].append(interface)
    shared = [subnet for subnet in members.values() if len(subnet) == len(usable)]
    shared.sort(key=lambda on: min(max(map(_merit, own)) for own in on.values()), reverse=True)
    ranked: ByNode = defaultdict(list)
    for subnet in shared:
        for name, interfaces in subnet.items():
            ranked[name] += sorted(interfaces, key=_merit, reverse=True)
    return ranked


def _merit(interface: Interface) -> tuple[int, int, bool]:
    return interface.speed or 0, interface.mtu or 0, interface.default_route
