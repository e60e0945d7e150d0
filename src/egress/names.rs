//! The addresses that the box's resolver has given out.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use tokio::task::AbortHandle;

/// In 198.18.0.0/15, after the loopback device's own address.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 2).to_bits();

const ADDRESSES: u32 = (1 << 17) - 3;

// Counted apart, so that a flood of other names can't displace the allowed ones.
const LISTED_NAMES: usize = 512;

const OTHER_NAMES: usize = 128;

#[derive(Default)]
pub struct Names {
    leases: HashMap<String, Lease>,
    issued: u32,
    clock: u64,
}

pub struct Lease {
    pub address: Ipv4Addr,
    listed: bool,
    last_used: u64,
    pub listeners: HashMap<u16, AbortHandle>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.listeners.values().for_each(AbortHandle::abort);
    }
}

impl Names {
    pub fn name_at(&self, address: Ipv4Addr) -> Option<&str> {
        self.leases.iter().find(|(_, lease)| lease.address == address).map(|(name, _)| name.as_str())
    }

    pub fn all(&self) -> Vec<String> {
        self.leases.keys().cloned().collect()
    }

    pub fn lease(&mut self, name: &str, listed: bool) -> &mut Lease {
        let address = match self.leases.get(name) {
            Some(lease) => lease.address,
            None => {
                self.make_room(listed);
                self.free_address()
            }
        };
        self.clock += 1;
        let fresh = || Lease { address, listed, last_used: 0, listeners: HashMap::new() };
        let lease = self.leases.entry(name.to_owned()).or_insert_with(fresh);
        (lease.listed, lease.last_used) = (listed, self.clock);
        lease
    }

    fn make_room(&mut self, listed: bool) {
        let alike = || self.leases.iter().filter(|(_, lease)| lease.listed == listed);
        if alike().count() >= if listed { LISTED_NAMES } else { OTHER_NAMES }
            && let Some(oldest) =
                alike().min_by_key(|(_, lease)| lease.last_used).map(|(name, _)| name.clone())
        {
            self.leases.remove(&oldest);
        }
    }

    fn free_address(&mut self) -> Ipv4Addr {
        loop {
            let address = Ipv4Addr::from_bits(FIRST_ADDRESS + self.issued);
            self.issued = (self.issued + 1) % ADDRESSES;
            if self.name_at(address).is_none() {
                return address;
            }
        }
    }
}
