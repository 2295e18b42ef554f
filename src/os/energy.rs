//! The energy that the CPU packages use, from RAPL. It covers the whole machine, not the program alone.

use std::fs;
use std::path::{Path, PathBuf};

struct Package {
    file: PathBuf,
    /// The value at which the counter wraps, which can take under a minute.
    range_uj: u64,
    previous_uj: u64,
}

pub struct EnergyMeter {
    packages: Vec<Package>,
    total_uj: u64,
}

impl EnergyMeter {
    /// Starts to count from the zones under `powercap` that can be read. Most kernels restrict them to root.
    pub fn new(powercap: &Path) -> EnergyMeter {
        let open_package = |zone: PathBuf| {
            // The `-mmio` zones repeat the same packages.
            let is_package = zone.file_name()?.to_str()?.starts_with("intel-rapl:")
                && fs::read_to_string(zone.join("name")).ok()?.starts_with("package");
            let file = is_package.then(|| zone.join("energy_uj"))?;
            Some(Package {
                range_uj: read_counter(&zone.join("max_energy_range_uj"))?,
                previous_uj: read_counter(&file)?,
                file,
            })
        };
        let zones = fs::read_dir(powercap).into_iter().flatten().flatten();
        EnergyMeter { packages: zones.filter_map(|zone| open_package(zone.path())).collect(), total_uj: 0 }
    }

    /// Microjoules since `new`. It must be called more often than the counter wraps.
    pub fn read_total_uj(&mut self) -> Option<u64> {
        for package in &mut self.packages {
            let current_uj = read_counter(&package.file).unwrap_or(package.previous_uj);
            self.total_uj += current_uj
                .checked_sub(package.previous_uj)
                .unwrap_or_else(|| package.range_uj.saturating_sub(package.previous_uj) + current_uj);
            package.previous_uj = current_uj;
        }
        Some(self.total_uj).filter(|&total_uj| total_uj > 0)
    }
}

fn read_counter(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_packages_once_and_across_a_wrap() {
        let root = tempfile::tempdir().unwrap();
        let write_zones = |uj: &str| {
            for (zone, name) in
                [("intel-rapl:0", "package-0"), ("intel-rapl:0:0", "core"), ("intel-rapl-mmio:0", "package-0")]
            {
                fs::create_dir_all(root.path().join(zone)).unwrap();
                for (file, text) in [("name", name), ("energy_uj", uj), ("max_energy_range_uj", "1000\n")] {
                    fs::write(root.path().join(zone).join(file), text).unwrap();
                }
            }
        };
        write_zones("700\n");
        let mut energy = EnergyMeter::new(root.path());
        write_zones("900\n");
        assert_eq!(energy.read_total_uj(), Some(200));
        write_zones("50\n");
        assert_eq!(energy.read_total_uj(), Some(350));
        assert_eq!(EnergyMeter::new(&root.path().join("absent")).read_total_uj(), None);
    }
}
